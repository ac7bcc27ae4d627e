"""Saves whose files are written while training goes on."""

import contextlib
import json
import resource
import time

import numpy as np
import pytest
from jobs import PROGRAM, launch, run_job, script, started

import kvtrain

SIZE = 100_000


def await_file(path):
    deadline = time.monotonic() + 30
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def full_disk(servers):
    """The servers can write no large file."""
    for server in servers:
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (SIZE, resource.RLIM_INFINITY))
    yield
    for server in servers:
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def test_it_holds_the_state_of_its_call_and_commits_with_no_other(tmp_path):
    def worker(kv):
        kv.set_optimizer(kvtrain.optim.SGD(lr=1))
        kv.init("w", np.zeros(SIZE, np.float32))
        table = kv.table("t", 4, init="zeros")

        def train():
            kv.push("w", np.ones(SIZE, np.float32))
            table.push(np.arange(SIZE), np.ones((SIZE, 4), np.float32))

        train()
        expected = kv.pull("w"), table.pull(np.arange(SIZE))
        future = kv.save_async(tmp_path, kv.rank)
        train()
        kv.join()
        await_file(tmp_path / "checkpoint-000001")
        assert future.wait() is None
        assert future.done()
        assert kv.load(tmp_path) == kv.rank
        assert np.array_equal(kv.pull("w"), expected[0])
        assert np.array_equal(table.pull(np.arange(SIZE)), expected[1])

    run_job(worker)


def test_the_next_save_and_close_wait_even_if_the_leader_has_joined(tmp_path):
    def worker(kv):
        kv.init("w", np.zeros(SIZE, np.float32))
        first = kv.save_async(tmp_path, "first")
        if kv.rank == 1:
            kv.save_async(tmp_path, "second")
        kv.join()
        first.wait()
        kv.save_async(tmp_path, "third")

    run_job(worker)
    for number, extra in enumerate(["first", "second", "third"], 1):
        assert (
            extra.encode()
            in (tmp_path / f"checkpoint-00000{number}/worker-1.safetensors").read_bytes()
        )


def test_a_failure_is_reported_once_and_the_next_save_makes_up_for_it(tmp_path, caplog):
    with contextlib.ExitStack() as stack:
        scheduler = stack.enter_context(started(PROGRAM, "scheduler", "--workers=1", "--servers=1"))
        address = scheduler.stdout.readline().split()[-1]
        command = [PROGRAM, "server", f"--scheduler={address}"]
        # It inherits that Python ignores SIGXFSZ.
        servers = [stack.enter_context(started(*command, restore_signals=False))]
        kv = kvtrain.create(scheduler=address, rank=0)
        table = kv.table("t", 64, optimizer=kvtrain.optim.SGD(lr=1), init="zeros")

        def train(count):
            table.push(np.arange(count), np.ones((count, 64), np.float32))

        train(SIZE)
        kv.save(tmp_path, 1)
        with full_disk(servers):
            train(SIZE // 3)
            with pytest.raises(kvtrain.CheckpointError, match="File too large"):
                kv.save_async(tmp_path, 2).wait()
            assert not caplog.records
            kv.save_async(tmp_path, 3)
            assert kv.resume(tmp_path) == 1
            assert "a checkpoint was not saved" in caplog.text
        train(10)
        expected = table.contents().rows
        kv.save_async(tmp_path, 4)
        assert kv.load(tmp_path) == 4
        assert np.array_equal(table.contents().rows, expected)
        with full_disk(servers):
            kv.save_async(tmp_path, 5, whole=True)
            with pytest.raises(kvtrain.CheckpointError, match="the last checkpoint was not saved"):
                kv.close()
    assert sorted(path.name for path in tmp_path.glob("*[0-9a-f]")) == [
        "checkpoint-000001",
        "checkpoint-000002",
    ]
    assert "base" not in json.loads((tmp_path / "checkpoint-000002/manifest.json").read_text())


def test_the_others_hear_that_its_leader_was_lost(tmp_path):
    # The manifest goes over the limit on a file's size, which kills the leader as it commits.
    text = f"""
        import resource, signal, numpy as np, kvtrain
        with kvtrain.create() as kv:
            kv.init("w", np.zeros(3, np.float32))
            if kv.rank == 0:
                signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
            try:
                kv.save_async({str(tmp_path)!r}).wait()
            except kvtrain.SaveAbortedError as error:
                print(error)
            kv.save_async({str(tmp_path)!r}, "kept")
            print(kv.load({str(tmp_path)!r}))
    """
    lost, loaded = launch(*script(text), flags=["--min-workers", 1]).stdout.splitlines()
    assert "worker 0 was lost" in lost
    assert loaded == "[worker 1] kept"
