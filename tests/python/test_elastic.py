"""Workers and servers that join and leave a run of either trainer."""

import itertools
import json
import os
import signal

import pytest
from following import Follower, table, wait_until
from jobs import PROGRAM, ROOT, launch, run, script, started
from trainer_runs import EXAMPLES, Run

ELASTIC = ["--min-workers=1", "--max-workers=4"]
COUNTING = "--min-count=1000000"


def finish(training):
    """Resumes on a fixed number of workers, and checks all epochs of the run."""
    epochs = len(training.epochs()) + 2
    summary = training.complete(3, "--resume", f"--epochs={epochs}", f"--min-count={epochs}")
    training.assert_every_example_was_in_every_epoch(summary)


@pytest.mark.parametrize(
    ("trainer", "mode"),
    [("command", "sync"), ("command", "async"), ("dataset", "sync"), ("stream", "sync")],
)
def test_from_2_to_4_to_1_workers_every_example_is_in_every_epoch(tmp_path, trainer, mode):
    training = Run(trainer, tmp_path / "run")
    with training.running(2, ELASTIC, f"--mode={mode}", COUNTING):
        training.scale("--workers=4")
        training.await_log("(?=.*worker 2 has joined)(?=.*worker 3 has joined).*train loss")
        training.scale("--workers=1")
        training.await_log("worker 1 is away.*train loss.*train loss")
    # On a busy host, the launcher warns that it is waiting for the first workers.
    start, rest = training.output().split("train loss", 1)
    assert "warning" not in start.replace("warning: waiting for worker", "") + rest
    if mode == "sync" and trainer != "stream":
        steps = [0] + [step for _, step, _ in training.epochs()]
        lengths = {after - before for before, after in itertools.pairwise(steps)}
        # With 3 workers, a step has 15 examples in place of 16.
        assert lengths <= {EXAMPLES // 16, EXAMPLES // 16 + 1, EXAMPLES // 16 + 2}
    finish(training)


@pytest.mark.parametrize(
    ("trainer", "job_flag", "warning"),
    [
        ("command", "--min-workers=1", "going on without it"),
        ("command", "--max-restarts=1", "starting another"),
        ("dataset", "--min-workers=1", "going on without it"),
    ],
)
def test_a_worker_that_alone_gets_sigterm_leaves_at_no_restart(
    tmp_path, trainer, job_flag, warning
):
    training = Run(trainer, tmp_path / "run")
    with training.running(2, [job_flag], COUNTING):
        training.kill(0, signal.SIGTERM)
        training.await_log("worker 0 is away.*train loss")
        wait_until(lambda: f"worker 0 has left the job; {warning}" in training.output())
    assert "restart" not in training.output()
    finish(training)


def test_streams_that_are_divided_by_rank_are_refused_where_ranks_may_be_vacant(tmp_path):
    text = """
        import torch, kvtrain, kvtrain.torch as kvt
        from unique_ids_trainer import Stream
        model = torch.nn.Linear(1, 1)
        trainer = kvt.Trainer(model, torch.optim.SGD(model.parameters()), torch.nn.MSELoss())
        trainer.fit(Stream([(torch.ones(1), torch.ones(1))] * 8), sharded=True)
    """
    flags = ["--max-workers=2", f"--job-dir={tmp_path}"]
    result = launch(*script(text), workers=1, flags=flags, check=False, cwd=ROOT / "tests/python")
    assert result.returncode != 0
    assert "the parts of workers that have not joined would be left out" in result.stderr


def status(folder):
    return json.loads(run(PROGRAM, "status", "--json", "--job-dir", folder).stdout)


def test_from_2_to_5_to_1_servers_with_a_kill_in_a_move_changes_no_byte(tmp_path):
    changed, steady = Run("command", tmp_path / "changed"), Run("command", tmp_path / "steady")
    job = ["--servers=2", "--max-servers=5", "--replicas=2", "--max-restarts=1"]
    flags = ["--compression=2bit-auto", "--checkpoint-every=200"]
    with changed.running(2, job, *flags):
        changed.scale("--servers=5")
        # While a destination is frozen, the moves to it cannot end.
        pids = [node["pid"] for node in status(changed.folder)["nodes"] if node["role"] == "server"]
        os.kill(pids[0], signal.SIGSTOP)
        os.kill(pids[4], signal.SIGTERM)
        wait_until(lambda: any(move["to"] == 0 for move in status(changed.folder)["moves"]))
        os.kill(pids[0], signal.SIGKILL)
        changed.scale("--servers=1")
        assert "signal 9" in changed.output()
    epochs = f"--epochs={len(changed.epochs()) + 1}"
    changed.complete(2, epochs, "--resume", *flags)
    steady.complete(2, epochs, *flags)
    assert changed.results() == steady.results()


@pytest.mark.parametrize("flags", [[], ["--server-memory=64MB", "--server-disk=."]])
def test_no_background_save_is_given_up_while_partitions_move(tmp_path, flags):
    text = """
        import subprocess, sys, numpy as np, kvtrain
        with kvtrain.create() as kv:
            kv.set_optimizer(kvtrain.optim.SGD(lr=1))
            table, ids, steps = kv.table("table", 16, init="zeros"), np.arange(100_000), 0
            for servers in 4, 1:
                scaling = subprocess.Popen([sys.argv[1], "scale", f"--servers={servers}"])
                while scaling.poll() is None:
                    table.push(ids, np.ones((len(ids), 16), np.float32))
                    kv.save_async("checkpoints").wait()
                    steps += 1
                assert scaling.returncode == 0
            table.delete(ids)
            kv.load("checkpoints")
            assert steps > 2 and (table.pull(ids) == -steps).all()
    """
    launch(*script(text), PROGRAM, workers=1, flags=["--max-servers=4", *flags], cwd=tmp_path)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_job_outlives_a_server_whose_copies_the_others_have_no_room_for(tmp_path, name):
    text = """
        import json, os, signal, subprocess, sys, time, numpy as np, kvtrain
        from following import wait_until
        def status():
            return json.loads(subprocess.check_output([sys.argv[1], "status", "--json"]))
        with kvtrain.create() as kv:
            kv.set_optimizer(kvtrain.optim.SGD(lr=1))
            table = kv.table("table", 256, init="zeros")
            batches = np.arange(100_000).reshape(-1, 1000)
            def push_all():
                for ids in batches:
                    table.push(ids, np.ones((len(ids), 256), np.float32))
            push_all()
            time.sleep(3)  # Until the servers have reported their sizes.
            server = next(node for node in status()["nodes"] if node["role"] == "server")
            os.kill(server["pid"], signal.Signals[sys.argv[2]])
            wait_until(lambda: status()["exposed_partitions"] == 32 and not status()["moves"])
            push_all()
            subprocess.run([sys.argv[1], "scale", "--servers=3"], check=True)
            assert status()["exposed_partitions"] == 0
            assert all((table.pull(ids) == -2).all() for ids in batches)
    """
    # The table has 102 MB, of which each of three servers holds two thirds.
    flags = ["-s", 3, "--replicas=2", "--server-memory=90MB", f"--job-dir={tmp_path}"]
    launch(*script(text), PROGRAM, name, workers=1, flags=flags, cwd=ROOT / "tests/python")


def test_a_followed_run_learns_each_file_once_on_any_number_of_workers(tmp_path):
    with Follower(tmp_path) as follower:
        follower.deliver("0.csv", table(640))
        follower.start("-n", 2, *ELASTIC, "--batch-size=32").await_published(640)
        for number, (workers, sign) in enumerate([(4, "has joined"), (1, "is away")], start=1):
            command = [PROGRAM, "scale", "--job-dir", follower.job, f"--workers={workers}"]
            with started(*command) as scaling:
                follower.await_output(sign, count=number + 1)
                follower.deliver(f"{number}.csv", table(640, seed=number))
                follower.await_published(640 * (number + 1))
                assert scaling.wait(60) == 0
        follower.stop()
        assert follower.metrics()[-1]["step"] == 3 * 640 // 64


@pytest.mark.parametrize("flags", [[], ["--local-steps=4"]])
def test_a_run_that_stops_within_a_resized_epoch_resumes_on_fixed_workers(tmp_path, flags):
    (tmp_path / "data.csv").write_text(table(20_000))
    command = [PROGRAM, "train", "--train=data.csv", "--label=clicked", "--job-dir=run", *flags]
    command += ["--model=deepfm", "--batch-size=16"]
    log = tmp_path / "run/logs/train.log"
    with started(*command, "--epochs=100000", "-n", "2", *ELASTIC, cwd=tmp_path) as launcher:
        wait_until(log.exists)
        run(PROGRAM, "scale", "--job-dir=run", "--workers=1", cwd=tmp_path)
        wait_until(lambda: "train loss" in log.read_text().partition("is away")[2])
        launcher.terminate()
        assert "stopped at step" in launcher.communicate(timeout=60)[0]
    epochs = log.read_text().count("train loss") + 1
    run(*command, f"--epochs={epochs}", "-n", 3, "--resume", cwd=tmp_path)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["train_examples"] == epochs * 20_000
