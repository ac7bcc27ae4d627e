"""What `kvtrain train` does unasked: it chooses its epoch, and keeps its work."""

import contextlib
import fcntl
import json
import os
import shlex
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
from jobs import PROGRAM, cluster, run, started
from safetensors import safe_open
from test_tables_command import column, predict, train


def write_visits(path, count, seed=0):
    """The page tells a little of the label and the visitor nothing, so visitors get memorised."""
    random = np.random.default_rng(seed)
    pages, visitors = random.integers(20, size=count), random.integers(count // 2, size=count)
    labels = random.random(count) < 0.2 + 0.03 * pages
    rows = zip(pages, visitors, labels, strict=True)
    path.write_text("page,visitor,label\n" + "".join(f"p{p},v{v},{y:d}\n" for p, v, y in rows))
    return path


@pytest.fixture
def visits(tmp_path):
    return write_visits(tmp_path / "visits.csv", 3000)


def losses_of(folder):
    return [json.loads(line)["loss"] for line in (folder / "metrics.jsonl").open()]


def contents(path):
    with safe_open(path, "np") as file:
        tensors = {name: file.get_tensor(name).tobytes() for name in file.keys()}  # noqa: SIM118
        return tensors, file.metadata()["schema"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_had_an_epoch(folder):
    return (folder / "metrics.jsonl").exists() and (folder / "metrics.jsonl").stat().st_size > 0


def test_it_stops_when_it_no_longer_improves_and_exports_the_best_epoch(tmp_path, visits):
    valid = write_visits(tmp_path / "valid.csv", 3000, seed=1)
    flags = ["--train", visits, "--valid", valid, "--compression=2bit-auto", "--batch-size=32"]
    flags.append("--model=deepfm")
    summary = train(tmp_path / "run", *flags, "-n", 2)
    losses = losses_of(tmp_path / "run")
    assert summary["epochs"] == len(losses) == summary["best_epoch"] + 3
    assert summary["loss"] == min(losses) == losses[summary["best_epoch"] - 1]
    rows = predict(tmp_path / "run", valid, "--keep=label")
    chances = np.where(column(rows, "label"), column(rows, "p_1"), column(rows, "p_0"))
    assert summary["loss"] == pytest.approx(-np.log(chances).mean())

    model = (tmp_path / "run/model.safetensors").read_bytes()
    train(tmp_path / "short", *flags, "-n", 2, "-s", 3, "--epochs", summary["best_epoch"])
    train(tmp_path / "next", *flags, "--init-from", tmp_path / "run", "--lr=0", "--epochs=1")
    for name in "short", "next":
        assert (tmp_path / name / "model.safetensors").read_bytes() == model


def test_it_holds_some_out_only_where_it_must_choose_when_to_stop(tmp_path, visits):
    summary = train(tmp_path / "run", "--train", visits)
    assert (summary["valid_examples"], summary["train_examples"]) == (300, 2700 * summary["epochs"])
    assert summary["best_epoch"] < summary["epochs"]
    more = summary["epochs"] + 2
    longer = train(tmp_path / "run", "--train", visits, "--resume", "--epochs", more)
    assert (longer["epochs"], longer["valid_examples"]) == (more, 300)
    assert longer["loss"] == min(losses_of(tmp_path / "run"))
    for flag, epochs in ("--epochs=5", 5), ("--valid-fraction=0", 3):
        whole = train(tmp_path / flag, "--train", visits, flag)
        assert (whole["train_examples"], whole["best_epoch"]) == (epochs * 3000, None)


@pytest.mark.parametrize("flags", [[], ["--workers=2", "--valid-fraction=0.2"]])
def test_a_failed_export_names_the_command_that_gives_its_model(tmp_path, visits, flags):
    flags = ["--train", visits, "--epochs=12", *flags]
    train(tmp_path / "good", *flags)
    folder = tmp_path / "it's blocked"
    with started(PROGRAM, "train", "--job-dir", folder, *flags, stderr=subprocess.PIPE) as process:
        wait_until((folder / "metrics.jsonl").exists)
        (folder / "model.safetensors").mkdir()
        error = process.communicate(timeout=100)[1]
    assert process.returncode != 0
    (folder / "model.safetensors").rmdir()
    run(PROGRAM, *shlex.split(error.split("writes its model: kvtrain ")[1].splitlines()[0]))
    assert contents(folder / "model.safetensors") == contents(tmp_path / "good/model.safetensors")


def with_usual_signals():
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_first_ctrl_c_or_a_hangup_saves(tmp_path, visits, number):
    folder = tmp_path / "run"
    command = [PROGRAM, "train", "--train", visits, "--job-dir", folder, "--epochs=100000"]
    with started(*command, preexec_fn=with_usual_signals) as process:
        wait_until(lambda: has_had_an_epoch(folder))
        process.send_signal(number)
        assert "stopped at step" in process.communicate(timeout=60)[0]
    assert process.returncode == -number
    epochs = len(losses_of(folder)) + 1
    assert "resuming at step" in run(*command[:-1], "--resume", f"--epochs={epochs}").stdout


@pytest.mark.parametrize("output", ["closed pipe", "full pipe", "full disk"])
def test_it_outlives_its_output(tmp_path, visits, output):
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe_end, open(writer, "wb") as pipe, open("/dev/full", "w") as full:
        if output == "closed pipe":
            pipe_end.close()
        elif output == "full pipe":
            os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        subprocess.run(
            [PROGRAM, "train", "--train", visits, "--job-dir", tmp_path / "run", "--epochs=2"],
            stdout=full if output == "full disk" else pipe,
            check=True,
            timeout=60,
        )
    assert "epoch 2/2" in (tmp_path / "run/logs/train.log").read_text()


def test_a_worker_may_take_longer_than_the_timeout_to_read_its_data(tmp_path):
    lines = [f"{i % 2} {i % 2}:1 {2 + i}:1 {' ' * 200}\n" for i in range(32_000)]
    quick, slow = tmp_path / "quick.libsvm", tmp_path / "slow.libsvm"
    quick.write_text("".join(lines))
    os.mkfifo(slow)

    def trickle():
        with slow.open("w") as pipe:
            for first in range(0, len(lines), 500):
                pipe.writelines(lines[first : first + 500])
                time.sleep(0.1)

    threading.Thread(target=trickle, daemon=True).start()
    flags = ["--job-dir", tmp_path / "run", "--epochs=1", "--batch-size=2000", "--timeout=4"]
    with cluster(2, servers=1) as (address, _), contextlib.ExitStack() as stack:
        job = os.environ | {"KVTRAIN_SCHEDULER": address}
        workers = [
            stack.enter_context(started(PROGRAM, "train", "--train", path, *flags, env=job))
            for path in (quick, slow)
        ]
        assert [worker.wait(100) for worker in workers] == [0, 0]


def test_a_flag_that_could_do_nothing_is_refused(tmp_path, visits):
    alone = [PROGRAM, "train", "--train", visits, "--job-dir", tmp_path / "run"]
    launched = [PROGRAM, "launch", "-n", 1, "--", *alone]
    for command, message in [
        ([*alone, "--max-restarts=1"], "--max-restarts needs a cluster"),
        ([*alone, "--row-compression=2bit"], "leaves rows whole"),
        ([*launched, "--replicas=2"], "give --replicas to the launcher"),
    ]:
        result = run(*command, check=False)
        assert (result.returncode, message in result.stderr) == (2, True), result.stderr
