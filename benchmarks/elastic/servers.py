"""A job with a large table goes from 2 to 5 to 1 servers, and is compared with a steady one.

With two replicas, a server that partitions are moving to is killed. It prints the longest step, and
whether the tables end with the same bytes.
"""

import argparse
import hashlib
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from live_job import LiveJob, launched

import kvtrain

DIM = 64
IDS_IN_A_STEP = 2048
ROWS_IN_A_FILL = 1 << 16


def work(notes: Path, rows: int, steps: int) -> None:
    """Trains for `steps`, or if that is 0 until the file `stop` exists."""
    with kvtrain.create() as kv:
        kv.set_optimizer(kvtrain.optim.SGD(lr=0.1))
        table = kv.table("table", DIM)
        for first in range(0, rows, ROWS_IN_A_FILL):
            ids = np.arange(first + kv.rank, min(rows, first + ROWS_IN_A_FILL), kv.num_workers)
            table.push(ids, np.ones((len(ids), DIM), np.float32))
        kv.barrier()
        (notes / "filled").touch()
        random = np.random.default_rng(kv.rank)
        times: list[float] = []
        while True:
            start = time.monotonic()
            ids = random.integers(rows, size=IDS_IN_A_STEP)
            table.push(ids, np.sin(table.pull(ids) * 100))
            done = len(times) + 1 == steps if steps else (notes / "stop").exists()
            done = any(kv.all_gather(done))
            times.append(time.monotonic() - start)
            if done:
                break
        kv.barrier()
        if kv.rank == 0:
            digest = hashlib.sha256()
            for ids, values in table.scan():
                digest.update(ids.tobytes() + values.tobytes())
            result = {"steps": len(times), "median": float(np.median(times)), "longest": max(times)}
            (notes / "result").write_text(json.dumps(result | {"hash": digest.hexdigest()}))


def kill_a_destination(job: LiveJob) -> None:
    """Waits for a new server that has some of its partitions, and is getting more."""

    def kill() -> bool:
        status = job.status()
        receiving = {move["to"] for move in status["moves"]} - {0, 1}
        for node in status["nodes"]:
            if node["role"] == "server" and node["rank"] in receiving and node["primaries"] > 0:
                os.kill(node["pid"], signal.SIGKILL)
                return True
        return False

    job.wait_until(kill)


def run(rows: int, replicas: int, steps: int) -> Any:
    """With no `steps`, the job is resized."""
    flags = ["-n", "2", "-s", "2", f"--replicas={replicas}", "--max-servers=5", "--max-restarts=1"]
    with tempfile.TemporaryDirectory() as name:
        notes = Path(name)
        worker = [sys.executable, __file__, f"--work={notes}", f"--rows={rows}", f"--steps={steps}"]
        with launched(notes / "run", flags, worker) as job:
            job.wait_until((notes / "filled").exists)
            for servers in () if steps else (5, 1):
                start = time.monotonic()
                scaling = job.scale(f"--servers={servers}")
                if servers == 5 and replicas == 2:
                    kill_a_destination(job)
                if scaling.wait() != 0:
                    raise RuntimeError("the job was not resized")
                print(f"to {servers} servers in {time.monotonic() - start:.1f} s", flush=True)
            (notes / "stop").touch()
        return json.loads((notes / "result").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2**31 // (4 * DIM))
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--steps", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(args.work, args.rows, args.steps)
    resized = run(args.rows, args.replicas, steps=0)
    steady = run(args.rows, args.replicas, resized["steps"])
    for name, result in ("resized", resized), ("steady", steady):
        print(
            f"{name}: {result['steps']} steps, median {result['median'] * 1000:.1f} ms, "
            f"longest {result['longest'] * 1000:.0f} ms, table {result['hash'][:16]}"
        )
    if resized["hash"] != steady["hash"]:
        sys.exit("the tables differ")


if __name__ == "__main__":
    main()
