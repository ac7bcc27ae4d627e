"""Trains, saves and exports a large table, and measures rates and peak memory.

kvtrain launch -n 1 -s 1 [--server-memory 512MB --server-disk DIR] -- \
  python benchmarks/disk_table.py FOLDER

With --kill, launch it with -s 2 --replicas 2 --max-restarts 1. Every run prints the same digest.
"""

import argparse
import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import kvtrain

COMMAND = [sys.executable, "-m", "kvtrain"]


def status() -> Any:
    return json.loads(subprocess.check_output([*COMMAND, "status", "--json"]))


def server_pids() -> list[int]:
    return [node["pid"] for node in status()["nodes"] if node["role"] == "server"]


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def report(what: str, start: float) -> None:
    peaks = ", ".join(f"{peak_megabytes(pid):.0f}" for pid in server_pids())
    print(f"{what}: {time.perf_counter() - start:.1f} s, servers' peaks {peaks} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the checkpoint and the export")
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--batch", type=int, default=16_384, help="ids in each step")
    parser.add_argument("--steps", type=int, default=200, help="timed, after as many that are not")
    parser.add_argument("--kill", action="store_true", help="a server, and wait for its rebuild")
    flags = parser.parse_args()

    kv = kvtrain.create("dist_sync")
    table = kv.table("rows", flags.dim, kvtrain.optim.Adagrad(lr=0.05))
    random = np.random.default_rng(0)
    gradients = random.standard_normal((flags.batch, flags.dim), np.float32)

    def ids_of(ranks: np.ndarray) -> np.ndarray:
        """Scatters the frequent ids, so that they share no blocks on the disk."""
        return (ranks.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)

    start = time.perf_counter()
    for first in reversed(range(0, flags.rows, flags.batch)):
        ids = ids_of(np.arange(first, min(first + flags.batch, flags.rows)))
        table.push(ids, gradients[: len(ids)])
    report(f"filled {len(table):,} rows, {flags.rows * flags.dim * 8 / 1e9:.1f} GB", start)

    def train(name: str, steps: int, draw: Callable[[], np.ndarray]) -> None:
        batches = [ids_of(draw()) for _ in range(2 * steps)]
        for step, ids in enumerate(batches):
            if step == steps:
                start = time.perf_counter()
            table.pull(ids)
            table.push(ids, gradients)
        len(table)
        report(f"{name}, {steps * flags.batch / (time.perf_counter() - start):,.0f} ids/s", start)

    zipf = np.cumsum(np.arange(1, flags.rows + 1) ** -1.05)

    def draw_zipf() -> np.ndarray:
        return np.searchsorted(zipf, zipf[-1] * random.random(flags.batch))

    train("Zipf", flags.steps, draw_zipf)
    train("uniform", flags.steps // 8, lambda: random.integers(flags.rows, size=flags.batch))

    start = time.perf_counter()
    if flags.kill:
        os.kill(server_pids()[0], signal.SIGKILL)
    train("Zipf again", flags.steps // 4, draw_zipf)
    while flags.kill and status()["exposed_partitions"] > 0:
        time.sleep(0.5)
    if flags.kill:
        report("rebuilt", start)

    start = time.perf_counter()
    kv.save(flags.folder)
    report("saved", start)

    start = time.perf_counter()
    model = flags.folder / "model.safetensors"
    export = subprocess.Popen([*COMMAND, "checkpoint", "export", flags.folder, "--out", model])
    peak = 0.0
    while export.poll() is None:
        time.sleep(0.1)
        if "VmHWM" in Path(f"/proc/{export.pid}/status").read_text():
            peak = max(peak, peak_megabytes(export.pid))
    report(f"exported with a peak of {peak:.0f} MB", start)
    digest = hashlib.sha256()
    with model.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    print("digest", digest.hexdigest()[:16])
    kv.close()


if __name__ == "__main__":
    main()
