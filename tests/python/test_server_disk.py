"""Tables that are larger than their servers' memory."""

import contextlib
import os
import shutil
import sys
import time

import numpy as np
import pytest
from jobs import PROGRAM, launch, run, script, started

import kvtrain

DIM = 64

TRAINING = """
    import hashlib, json, os, subprocess, sys, time, numpy as np, kvtrain

    def status():
        command = [sys.executable, "-m", "kvtrain", "status", "--json"]
        return json.loads(subprocess.check_output(command))

    with kvtrain.create() as kv:
        adam = kvtrain.optim.Adam()
        tables = [
            kv.table("plain", 64, adam),
            kv.table("bounded", 64, adam, dtype="bf16", min_count=2, ttl_steps=16, max_rows=5000),
        ]
        random = np.random.default_rng(kv.rank)
        for step in range(24):
            for table in tables:
                ids = random.integers(-20000, 20000, 1000)
                table.push(ids, table.pull(ids) + 1)
            if step % 10 == 5:
                kv.save(sys.argv[1])
            if step == 10 and kv.rank == 0 and "kill" in sys.argv:
                servers = [node for node in status()["nodes"] if node["role"] == "server"]
                os.kill(servers[0]["pid"], 9)
        for again in False, True:
            if again:
                kv.load(sys.argv[1])
            digest = hashlib.sha256()
            for table in tables:
                ids = np.arange(-20000, 20000)
                digest.update(table.pull(ids).tobytes() + table.contains(ids).tobytes())
            if kv.rank == 0:
                print(len(tables[0]), digest.hexdigest())
"""


def test_a_job_on_a_disk_ends_as_it_does_in_memory_although_a_server_is_killed(tmp_path):
    expected = launch(*script(TRAINING), tmp_path / "a").stdout
    # Its rows take about 20 MB.
    assert int(expected.split()[2]) > 25_000
    flags = ["--server-memory=2MB", f"--server-disk={tmp_path / 'disk'}", "--replicas=2"]
    done = launch(*script(TRAINING), tmp_path / "b", "kill", flags=[*flags, "--max-restarts=1"])
    assert "server 0" in done.stderr
    assert done.stdout == expected
    assert list((tmp_path / "disk").iterdir()) == []


@contextlib.contextmanager
def store_on(disk):
    with started(PROGRAM, "scheduler", "--workers=1", "--servers=1") as scheduler:
        address = scheduler.stdout.readline().split()[-1]
        flags = [f"--scheduler={address}", "--server-memory=1MB", f"--server-disk={disk}"]
        with started(PROGRAM, "server", *flags):
            kv = kvtrain.create("dist_sync", scheduler=address, rank=0, timeout=30)
            yield kv
            with contextlib.suppress(kvtrain.Error):
                kv.close()


def fill(table, first, count):
    for start in range(first, first + count, 5000):
        table.assign(np.arange(start, start + 5000), np.ones((5000, DIM), np.float32))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_killed_launcher_leaves_no_rows_on_the_disk(tmp_path):
    disk = tmp_path / "a $disk"
    worker = """
        import time, numpy as np, kvtrain
        kv = kvtrain.create()
        kv.table("t", 64).assign(np.arange(30000), np.ones((30000, 64), np.float32))
        print("filled", flush=True)
        time.sleep(60)
    """
    flags = ["--server-memory=1MB", f"--server-disk={disk}", f"--job-dir={tmp_path / 'run'}"]
    command = ["-n", "1", *flags, "--", sys.executable, *script(worker)]
    with started(PROGRAM, "launch", *command) as launcher:
        assert "filled" in launcher.stdout.readline()
        wait_until(lambda: any(disk.glob("*/*.sst")))
    wait_until(lambda: not any(disk.iterdir()))


def test_a_disk_that_fails_ends_the_job_and_leaves_the_last_checkpoint_whole(tmp_path):
    with store_on(tmp_path / "disk") as kv:
        table = kv.table("t", DIM, kvtrain.optim.SGD(lr=1))
        fill(table, 0, 20_000)
        kv.save(tmp_path / "saved")
        (own,) = (tmp_path / "disk").iterdir()
        assert own.stat().st_mode & 0o077 == 0
        shutil.move(own, tmp_path / "gone")
        with pytest.raises(kvtrain.Error, match=r"--server-disk .* failed"):
            fill(table, 20_000, 200_000)
    with kvtrain.create("local") as kv:
        table = kv.table("t", DIM, kvtrain.optim.SGD(lr=1))
        kv.load(tmp_path / "saved")
        assert len(table) == 20_000


def test_a_deleted_row_leaves_the_disk(tmp_path):
    secret = np.random.default_rng(0).random((1, DIM), np.float32)

    def is_on_disk():
        for path in tmp_path.glob("*/*.sst"):
            with contextlib.suppress(FileNotFoundError):
                if secret.tobytes() in path.read_bytes():
                    return True
        return False

    with store_on(tmp_path) as kv:
        table = kv.table("t", DIM, kvtrain.optim.SGD(lr=1))
        table.assign([-1], secret)
        fill(table, 0, 30_000)
        wait_until(is_on_disk)
        table.delete([-1])
        wait_until(lambda: not is_on_disk())
        assert len(table) == 30_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--server-disk=rows"], "needs --server-memory"),
        (["--server-disk=s3://bucket", "--server-memory=1GB"], "takes a local folder"),
        ([f"--server-disk={os.devnull}/rows", "--server-memory=1GB"], "cannot be used: Not a dir"),
    ],
)
def test_a_disk_that_cannot_be_used_is_refused_at_the_start(flags, message):
    with started(PROGRAM, "scheduler", "--workers=1", "--servers=1") as scheduler:
        address = scheduler.stdout.readline().split()[-1]
        done = run(PROGRAM, "server", f"--scheduler={address}", *flags, check=False)
    assert done.returncode == 2
    assert message in done.stderr
