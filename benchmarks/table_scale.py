"""Fills a table with new ids, and measures the servers' memory and the slowest request.

kvtrain launch -n 1 -s 2 -- python benchmarks/table_scale.py [--max-rows N] [--dtype bf16]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import kvtrain

DIM = 16


def server_pids() -> list[int]:
    status = [sys.executable, "-m", "kvtrain", "status", "--json"]
    nodes = json.loads(subprocess.check_output(status))["nodes"]
    return [node["pid"] for node in nodes if node["role"] == "server"]


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=50_000_000, help="how many are pushed")
    parser.add_argument("--request", type=int, default=10_000, help="ids in each push")
    parser.add_argument("--max-rows", type=int)
    parser.add_argument("--dtype", default="fp32")
    parser.add_argument("--optimizer", default="Adagrad", choices=["Adagrad", "RowAdagrad"])
    flags = parser.parse_args()

    kv = kvtrain.create("dist_sync")
    optimizer = getattr(kvtrain.optim, flags.optimizer)(lr=0.05)
    table = kv.table("rows", DIM, optimizer, max_rows=flags.max_rows, dtype=flags.dtype)
    pids = server_pids()
    gradients = np.ones((flags.request, DIM), np.float32)
    random = np.random.default_rng(0)
    requests = flags.ids // flags.request
    empty = sum(map(resident_bytes, pids))
    seconds, growth = [], []
    for request in range(1, requests + 1):
        ids = random.integers(2**63, size=flags.request)
        start = time.perf_counter()
        table.push(ids, gradients)
        rows = len(table)
        seconds.append(time.perf_counter() - start)
        growth.append((sum(map(resident_bytes, pids)) - empty) / rows)
        if request % max(1, requests // 10) == 0:
            memory = [resident_bytes(pid) for pid in pids]
            print(
                f"{request * flags.request:>11,} ids, {rows:>11,} rows: "
                f"{sum(memory) / 1e6:6.0f} MB, {sum(memory) / rows:.1f} bytes a row, "
                f"servers {max(memory) / min(memory) - 1:.2%} apart"
            )
    later = growth[requests // 10 :]
    print(
        f"from a tenth of the ids on, a row adds {min(later):.1f} to {max(later):.1f} bytes to "
        f"the empty servers' {empty / 1e6:.0f} MB"
    )
    median, rare, slowest = 1000 * np.quantile(seconds, [0.5, 0.999, 1])
    print(f"a request: median {median:.1f} ms, 99.9% {rare:.1f} ms, slowest {slowest:.1f} ms")


if __name__ == "__main__":
    main()
