"""`kvtrain train --follow`: what it publishes and reports, and how it stops and goes on."""

import json
import os
import re
import sys
import time

import numpy as np
import pytest
from following import HEADER, Follower, records, table, tensors_of, wait_until
from jobs import PROGRAM, ROOT, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_tables_command import column, predict


@pytest.fixture
def follower(tmp_path):
    with Follower(tmp_path) as follower:
        yield follower


def many_cities(count, seed):
    """Enough ids for incremental checkpoints."""
    return HEADER + "".join(f"{seed}x{i},{i % 50}.5,{['no', 'yes'][i % 2]}\n" for i in range(count))


def test_it_waits_for_files_and_the_same_command_goes_on(follower):
    follower.start(publish_every=None).await_output("waiting for files in incoming/")
    first = follower.deliver("b.csv", table(3000))
    follower.await_published(3000)
    time.sleep(1.3)
    assert len(follower.checkpoints()) == 1
    summary = follower.stop()
    assert summary["train_examples"] == 3000
    assert summary["auc"] > 0.75
    assert len(follower.checkpoints()) == 1
    assert all("follow" not in name for name in tensors_of(follower.job))
    rows = predict(follower.job, first, "--keep=clicked")
    assert np.mean([row["prediction"] == row["clicked"] for row in rows]) > 0.8

    follower.deliver("a.csv", table(500, seed=1))
    follower.start(publish_every=None).await_published(3500)
    assert not (follower.job / "summary.json").exists()
    assert not (follower.job / "model.safetensors").exists()
    assert follower.stop()["train_examples"] == 3500
    assert "warning" not in follower.output()


def test_each_batch_is_scored_before_it_is_learned_from(follower):
    follower.deliver("1.csv", table(600))
    follower.start("--batch-size=300").await_published(600)
    follower.stop()
    second = follower.deliver("2.csv", table(300, seed=1))
    rows = predict(follower.job, second, "--keep=clicked")
    chances, clicked = column(rows, "p_yes"), np.array([row["clicked"] == "yes" for row in rows])
    follower.start("--batch-size=300").await_published(900)
    follower.stop()

    line = follower.metrics()[-1]
    loss = -np.log(np.where(clicked, chances, 1 - chances)).mean()
    assert line["train_loss"] == pytest.approx(loss, rel=1e-5)
    assert line["loss"] == pytest.approx(loss, rel=1e-5)
    assert line["accuracy"] == pytest.approx(np.mean((chances > 0.5) == clicked))
    assert line["auc"] == pytest.approx(
        np.mean(chances[clicked, None] > chances[~clicked]), abs=2e-3
    )
    assert f"step 3  900 examples  running loss {loss:.4f}" in follower.output()
    events = EventAccumulator(str(follower.job)).Reload()
    assert events.Scalars("running/auc")[-1].value == pytest.approx(line["auc"])


def test_kills_within_a_file_change_no_byte_of_the_model(tmp_path):
    files = {"1.csv": table(300), "2.csv": table(5000, seed=1), "3.csv": table(300, seed=2)}
    flags = ["--batch-size=8", "--model=fm", "--threads=1"]
    with Follower(tmp_path / "calm") as calm, Follower(tmp_path / "killed") as killed:
        for name, text in files.items():
            calm.deliver(name, text)
            killed.deliver(name, text)
        calm.start(*flags).await_published(5600)
        calm.stop()
        # Each start publishes its first segment, and goes on until it is killed.
        for examples in 300, 300 + 2048, 300 + 4096:
            killed.start(*flags, publish_every=3600).await_published(examples)
            killed.kill()
        killed.start(*flags).await_published(5600)
        killed.stop()
    assert tensors_of(killed.job) == tensors_of(calm.job)
    steps = [line["step"] for line in killed.metrics()]
    assert steps == sorted(set(steps))


def damage(checkpoint):
    file = max(checkpoint.glob("partition-*"), key=os.path.getsize)
    content = bytearray(file.read_bytes())
    content[-1] ^= 0x40
    file.write_bytes(content)


def has_base(checkpoint):
    return "base" in json.loads((checkpoint / "manifest.json").read_text())


def test_damage_is_replaced_at_once_and_a_restart_reads_again_from_before_it(follower):
    follower.deliver("0.csv", many_cities(12_000, 0))
    follower.start().await_published(12_000)
    for number in 1, 2:
        follower.deliver(f"{number}.csv", many_cities(100, number))
        follower.await_published(12_000 + 100 * number)
    _, middle, last = follower.checkpoints()
    assert has_base(last)
    damage(middle)
    follower.await_output("publishing a whole checkpoint")
    wait_until(lambda: follower.checkpoints()[-1] != last)
    assert not has_base(follower.checkpoints()[-1])

    follower.deliver("3.csv", many_cities(100, 3))
    follower.await_published(12_300)
    follower.stop()
    model, last = tensors_of(follower.job), follower.checkpoints()[-1]
    damage(last)
    follower.start().await_output("resuming at step 192, after 12200 examples")
    wait_until(lambda: follower.checkpoints()[-1] != last)
    follower.await_published(12_300)
    follower.stop()
    assert tensors_of(follower.job) == model


def test_tables_and_updates_stay_bounded(follower):
    follower.deliver("0.csv", many_cities(8000, 0))
    follower.start("--max-rows=6000").await_published(8000)
    follower.kill()
    follower.start()
    sizes = []
    for number in range(1, 21):
        follower.deliver(f"{number}.csv", many_cities(100, number))
        follower.await_published(8000 + 100 * number)
        sizes.append((follower.checkpoints()[-1] / "worker-0.safetensors").stat().st_size)
    assert max(sizes) - min(sizes) < 64
    manifest = json.loads((follower.checkpoints()[-1] / "manifest.json").read_text())
    rows = {key["name"]: key["rows"] for key in manifest["keys"]}
    assert rows["follow/files"] == 21
    assert 5000 < max(rows.values()) <= 6000


@pytest.mark.parametrize(
    ("flag", "sign"),
    [("--min-workers=1", "worker 1 reports from here on"), ("--max-restarts=2", "restart 1 of 2")],
)
def test_a_cluster_outlives_its_leader_and_a_server(follower, flag, sign):
    follower.deliver("1.csv", table(1000))
    follower.start("-n", 2, "-s", 2, "--replicas=2", "--batch-size=16", flag).await_published(1000)
    follower.deliver("2.csv", table(20_000, seed=1))
    wait_until(lambda: follower.published() > 1000)
    follower.kill_role("train", 0)
    follower.await_output(sign)
    follower.await_published(21_000)
    follower.kill_role("server", 1)
    follower.await_output("server 1")
    follower.deliver("3.csv", table(10, seed=2))
    follower.await_published(21_010)
    assert follower.stop()["train_examples"] == 21_010

    follower.deliver("4.csv", table(500, seed=3))
    follower.start("-n", 3, "--mode=async", "--batch-size=16").await_published(21_510)
    assert follower.stop()["accuracy"] > 0.75


@pytest.mark.parametrize("rank", [0, 1])
def test_a_worker_may_die_before_the_first_file(follower, rank):
    follower.start("-n", 2, "--max-restarts=1").await_output("waiting for files")
    follower.kill_role("train", rank)
    follower.await_output("restart 1 of 1")
    follower.deliver("1.csv", table(1000))
    follower.await_published(1000)


def test_it_starts_from_a_finished_run_and_another_starts_from_it(follower, tmp_path):
    history = tmp_path / "history.csv"
    history.write_text(table(1000))
    flags = ["--train", history, "--label=clicked", "--epochs=1"]
    run(PROGRAM, "train", *flags, "--job-dir", tmp_path / "first")
    follower.start("--init-from=first")
    wait_until(follower.checkpoints, follower.output)
    follower.deliver("1.csv", table(300, seed=1))
    follower.await_published(300)
    assert follower.stop()["auc"] > 0.75
    run(PROGRAM, "train", *flags, "--init-from", follower.job, "--job-dir", tmp_path / "last")

    flags += ["--init-from", follower.job, "--job-dir", tmp_path / "other", "--model=fm"]
    assert "is of --model dcn" in run(PROGRAM, "train", *flags, check=False).stderr
    follower.start("--job-dir=first")
    assert follower.process.wait() == 2
    assert "the checkpoint is of another run" in follower.output()


def test_it_follows_a_prefix_and_publishes_to_a_bucket(follower, s3):
    def learned():
        lines = follower.output().splitlines()
        return [int(line.split()[2]) for line in lines if line.startswith("step ")][-1:]

    flags = ["--job-dir", f"{s3.url}/run", "--partitions=2"]
    follower.start(*flags, train=f"{s3.url}/incoming/").await_output("waiting for files")
    s3.put(f"{s3.url}/incoming/b.csv", table(400).encode())
    s3.put(f"{s3.url}/incoming/_temporary/c.csv", table(100).encode())
    wait_until(lambda: learned() == [400], follower.output)
    follower.process.terminate()
    follower.process.wait()

    s3.put(f"{s3.url}/incoming/day=2/a.csv", table(30, seed=1).encode())
    s3.put(f"{s3.url}/incoming/b.csv", (table(400) + records(5, seed=2)).encode())
    s3.put(f"{s3.url}/incoming/bad.csv", b"city,age,clicked\nc1\n")
    follower.start(*flags, train=f"{s3.url}/incoming/").await_output("bad.csv:2")
    wait_until(lambda: learned() == [435], follower.output)
    follower.process.terminate()
    follower.process.wait()
    assert json.loads(s3.get(f"{s3.url}/run/summary.json"))["train_examples"] == 435


def test_serving_fails_no_request_across_updates_a_kill_and_damage(tmp_path):
    program = ROOT / "benchmarks/follow/steady_load.py"
    environment = os.environ | {"KVTRAIN": PROGRAM}
    output = run(sys.executable, program, tmp_path, "--updates=15", env=environment).stdout
    assert int(re.findall(r"(\d+) incremental", output)[0]) >= 10


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train incoming --follow --epochs 2", "takes no --epochs"),
        ("--train incoming --follow --valid x.csv", "takes no --valid"),
        ("--train incoming --follow --schedule cosine", "must be constant"),
        ("--train incoming --follow --publish-every nan", "--publish-every must be"),
        ("--train incoming --publish-every 1", "--publish-every needs --follow"),
        ("--train incoming --follow --classes yes,Yes", "two labels or more"),
        ("--train incomming --follow", "incomming: there is no such folder"),
        ("--train incoming --follow --job-dir incoming", "are the same folder"),
        ("--train - --encoding utf-16", "pipe it through iconv"),
    ],
)
def test_flags_that_cannot_apply_are_refused(follower, flags, message):
    result = run(PROGRAM, "train", *flags.split(), cwd=follower.folder, check=False)
    assert result.returncode == 2
    assert message in result.stderr
