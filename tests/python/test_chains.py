"""Checkpoints that hold only what has changed since the one before."""

import contextlib
import json
import os
import shutil
import sys

import numpy as np
import pytest
from jobs import PROGRAM, ROOT, run, started
from safetensors.numpy import load_file

import kvtrain

ROWS = 30_000
DIM = 16
FIXTURE = ROOT / "tests/fixtures/checkpoint-version2"


@contextlib.contextmanager
def store(partitions=4, servers=1):
    with contextlib.ExitStack() as stack:
        shape = ["--workers=1", f"--servers={servers}", f"--partitions={partitions}"]
        scheduler = stack.enter_context(started(PROGRAM, "scheduler", *shape))
        address = scheduler.stdout.readline().split()[-1]
        for _ in range(servers):
            stack.enter_context(started(PROGRAM, "server", f"--scheduler={address}"))
        yield stack.enter_context(kvtrain.create(scheduler=address, rank=0, timeout=30))


def contents(table):
    stored = table.contents()
    return stored.ids, stored.rows


class Run:
    """A table with ids of both signs, 1% of which change in each step after the first."""

    def __init__(self, kv, **options):
        self.kv = kv
        self.table = kv.table("t", DIM, optimizer=kvtrain.optim.Adagrad(lr=0.1), **options)
        kv.init("w", np.zeros(10, np.float32))

    def step(self, number):
        random = np.random.default_rng(number)
        ids = np.arange(ROWS) if number == 0 else random.choice(ROWS + 500, ROWS // 100, False)
        ids = (ids - ROWS // 2) * 1_000_003
        for _ in range(2 if number == 0 else 1):
            self.table.push(ids, random.normal(size=(len(ids), DIM)).astype(np.float32))
        self.table.delete(ids[:10])
        self.kv.push("w", np.full(10, number, np.float32))

    def save_steps(self, folder, steps, **options):
        for number in steps:
            self.step(number)
            self.kv.save(folder, number, **options)

    def state(self):
        ids, rows = contents(self.table)
        return ids.tobytes(), rows.tobytes(), self.kv.pull("w").tobytes()


def manifest(checkpoint):
    return json.loads((checkpoint / "manifest.json").read_text())


def bases(folder):
    """By the number of each checkpoint: that of its base, or None."""
    found = {path.name: manifest(path).get("base") for path in folder.glob("checkpoint-*")}
    return {int(name[-6:]): base and int(base["name"][-6:]) for name, base in found.items()}


def size(checkpoint):
    return sum(file.stat().st_size for file in checkpoint.iterdir())


def command(*arguments, **options):
    return run(PROGRAM, "checkpoint", *arguments, **options)


@pytest.mark.parametrize(
    ("options", "partitions"),
    [({}, 4), ({"dtype": "bf16"}, 7), ({"min_count": 2, "ttl_steps": 7}, 3)],
)
def test_a_chain_resumes_to_the_same_bits_on_other_servers(tmp_path, options, partitions):
    def go_on(training):
        states = [training.state()]
        for number in range(4, 9):
            training.step(number)
            states.append(training.state())
        return states

    with store() as kv:
        training = Run(kv, **options)
        training.save_steps(tmp_path / "c", range(4))
        unbroken = go_on(training)
    assert bases(tmp_path / "c") == {1: None, 2: 1, 3: 2, 4: 3}
    assert size(tmp_path / "c/checkpoint-000004") < 0.03 * size(tmp_path / "c/checkpoint-000001")

    command("copy", tmp_path / "c", "--out", tmp_path / "copy")
    assert "base" not in manifest(tmp_path / "copy")
    for folder in "c", "copy":
        with store(partitions, servers=2) as kv:
            training = Run(kv, **options)
            assert kv.load(tmp_path / folder) == 3
            assert go_on(training) == unbroken


def test_the_files_hold_what_the_manual_says(tmp_path):
    with store(partitions=1) as kv:
        training = Run(kv)
        training.save_steps(tmp_path, range(2))
        ids, rows = contents(training.table)
    whole, delta = (
        load_file(next((tmp_path / name).glob("partition-*")))
        for name in ("checkpoint-000001", "checkpoint-000002")
    )
    assert "t/0/dropped_ids" not in whole
    assert (np.diff(whole["t/0/ids"]) > 0).all()
    assert len(delta["t/0/ids"]) == ROWS // 100 - 10
    merged = dict(zip(whole["t/0/ids"], whole["t/0/rows"], strict=True))
    for id in delta["t/0/dropped_ids"]:
        merged.pop(id, None)
    merged.update(zip(delta["t/0/ids"], delta["t/0/rows"], strict=True))
    assert sorted(merged) == sorted(ids.view(np.int64))
    assert np.array_equal([merged[id][:DIM] for id in ids.view(np.int64)], rows)

    command("export", tmp_path, "--out", tmp_path / "model")
    model = load_file(tmp_path / "model")
    assert model["t.ids"].tolist() == sorted(merged)
    assert np.array_equal([merged[id][:DIM] for id in model["t.ids"]], model["t.rows"])


def test_keep_spares_the_bases_of_the_kept_and_of_the_best(tmp_path):
    with store() as kv:
        training = Run(kv)
        training.save_steps(tmp_path, range(3), keep=1)
        (tmp_path / "best").write_text("checkpoint-000002\n")
        training.save_steps(tmp_path, range(3, 10), keep=1)
        assert bases(tmp_path) == {1: None} | {number: number - 1 for number in range(2, 11)}
        training.save_steps(tmp_path, range(10, 12), keep=1)
        assert bases(tmp_path) == {1: None, 2: 1, 11: None, 12: 11}
        assert kv.load(tmp_path / "checkpoint-000002") == 1


def test_a_save_is_whole_unless_the_newest_checkpoint_is_its_last(tmp_path):
    with store() as kv:
        training = Run(kv)

        def next_is_whole(**options):
            training.save_steps(tmp_path / "c", [len(bases(tmp_path / "c"))], keep=99, **options)
            state = training.state()
            newest = max(bases(tmp_path / "c"))
            with store() as other:
                loaded = Run(other)
                other.load(tmp_path / f"c/checkpoint-{newest:06}")
                assert loaded.state() == state
            return bases(tmp_path / "c")[newest] is None

        assert next_is_whole()
        assert not next_is_whole()
        assert next_is_whole(whole=True)
        training.save_steps(tmp_path / "other", [50])
        assert next_is_whole()
        kv.load(tmp_path / "c/checkpoint-000002")
        assert next_is_whole()
        next((tmp_path / "c/checkpoint-000005").glob("partition-*")).unlink()
        assert next_is_whole()
        training.step(0)
        assert next_is_whole()
        assert not next_is_whole()


def test_deltas_that_add_up_to_half_of_the_whole_end_the_chain(tmp_path):
    with store() as kv:
        training = Run(kv)
        training.save_steps(tmp_path, [0])
        ids = training.table.contents().ids[: ROWS // 3]
        for _ in range(3):
            training.table.push(ids, np.ones((len(ids), DIM), np.float32))
            kv.save(tmp_path, keep=9)
    assert bases(tmp_path) == {1: None, 2: 1, 3: 2, 4: None}


def test_a_whole_save_that_keeps_one_leaves_no_trace_of_a_deleted_row(tmp_path):
    secret = np.full((1, DIM), 1234.5678, np.float32)

    def traces():
        files = (file for file in tmp_path.rglob("*") if file.is_file())
        return sum(secret.tobytes() in file.read_bytes() for file in files)

    with store() as kv:
        training = Run(kv)
        training.step(0)
        training.table.assign([7], secret)
        kv.save(tmp_path / "c")
        training.table.delete([7])
        kv.save(tmp_path / "c", keep=1)
        command("copy", tmp_path / "c", "--out", tmp_path / "copy")
        assert traces() == 1
        kv.save(tmp_path / "c", keep=1, whole=True)
        assert traces() == 0


def test_a_broken_chain_is_named(tmp_path, caplog):
    folder = tmp_path / "c"
    with store() as kv:
        training = Run(kv)
        training.save_steps(folder, range(3))
        assert command("inspect", folder).stdout.count("builds on") == 2
        (tmp_path / "latest").symlink_to(folder / "checkpoint-000003")
        assert kv.load(tmp_path / "latest") == 2

        shutil.copytree(folder / "checkpoint-000003", tmp_path / "moved/checkpoint-000003")
        with pytest.raises(kvtrain.CheckpointError, match="checkpoint-000002, which is missing"):
            kv.load(tmp_path / "moved")
        shutil.copytree(folder / "checkpoint-000001", tmp_path / "moved/checkpoint-000002")
        with pytest.raises(kvtrain.CheckpointError, match="is now another checkpoint"):
            kv.load(tmp_path / "moved/checkpoint-000003")

        damaged = next((folder / "checkpoint-000002").glob("partition-*"))
        damaged.write_bytes(damaged.read_bytes()[:-1] + b"\x7f")
        for verb in ["verify"], ["copy", "--out", tmp_path / "copy"]:
            result = command(verb[0], folder, *verb[1:], check=False)
            assert result.returncode == 2
            assert f"{damaged} is damaged" in result.stderr
        assert not (tmp_path / "copy").exists()
        assert kv.load(folder) == 0
        assert damaged.name in caplog.text
    assert "is not empty" in command("copy", folder, "--out", tmp_path, check=False).stderr


def test_version_1_is_copied_as_version_2_with_the_same_values(tmp_path):
    old = ROOT / "tests/fixtures/release-0.1/csv-fm-stopped"
    command("copy", old, "--out", tmp_path / "copy")
    assert manifest(tmp_path / "copy")["version"] == 2
    command("export", old, "--out", tmp_path / "old")
    command("export", tmp_path / "copy", "--out", tmp_path / "new")
    assert (tmp_path / "old").read_bytes() == (tmp_path / "new").read_bytes()


# tests/fixtures/README.md says how the chain was made. The values follow from that.
def test_version_2_loads_with_its_state_and_counts(kv):
    optimizer = kvtrain.optim.Adagrad(lr=1, eps=0)
    options = {"init": "zeros", "min_count": 2, "ttl_steps": 100, "dtype": "bf16"}
    table = kv.table("t", 256, optimizer=optimizer, **options)
    assert kv.load(FIXTURE) == {"step": 3}
    table.push([-1, 500], np.full((2, 256), 12, np.float32))
    ids, rows = contents(table)
    values = dict(zip(ids.view(np.int64).tolist(), rows.mean(axis=1), strict=True))
    assert sorted(values) == [*range(-130, 0), *range(1, 130), 500]
    assert values[500] == values[1] == -1
    assert values[-1] == pytest.approx(-1 - 4 / 5 - 12 / 13, abs=0.02)


def test_a_chain_on_s3_loads_and_leaves_nothing_of_a_save_that_died(s3, tmp_path):
    with store() as kv:
        training = Run(kv)
        training.save_steps(s3.url, range(2), keep=1)
        s3.put(f"{s3.url}/checkpoint-000003/partition-0-0123456789abcdef.safetensors", b"half")
        s3.put(f"{s3.url}/checkpoint-000004/notes.txt", b"mine")
        assert kv.resume(s3.url) == 1
        training.save_steps(s3.url, range(2, 4), keep=1, whole=True)
        training.step(4)
        kv.save_async(s3.url, 4, keep=1).wait()
        state = training.state()
    assert json.loads(s3.get(f"{s3.url}/checkpoint-000007/manifest.json"))["base"]
    folders = {key.partition("/")[0] for key in s3.keys(s3.url) if key.startswith("checkpoint")}
    assert folders == {"checkpoint-000004", "checkpoint-000006", "checkpoint-000007"}
    command("verify", s3.url)
    command("copy", s3.url, "--out", tmp_path / "copy")
    for folder in s3.url, tmp_path / "copy":
        with store(partitions=3) as kv:
            training = Run(kv)
            assert kv.load(folder) == 4
            assert training.state() == state


@pytest.mark.parametrize("remote", [False, True])
def test_the_last_reported_checkpoint_outlives_kills_in_saves(request, tmp_path, remote):
    folder = request.getfixturevalue("s3").url if remote else tmp_path
    kills = 3 * int(os.environ.get("KVTRAIN_TEST_TRIALS", "1"))
    result = run(sys.executable, ROOT / "benchmarks/killed_saves.py", folder, "--kills", kills)
    assert f"'kills in a save': {kills}" in result.stdout
