"""What saves and loads cost. It is a job's only worker, and FOLDER must be new:

    kvtrain launch -n 1 -s 2 -- python checkpoint_costs.py changes FOLDER [--count ROWS]
    kvtrain launch -n 1 -s 2 -- python checkpoint_costs.py keys FOLDER [--count KEYS]

`changes` saves a table of 16 floats a row with Adagrad whole, and then five times after 1% of its
rows have changed. `keys` saves and loads many dense keys of 16 floats, five times.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import kvtrain

DIM = 16
REPEATS = 5


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def newest_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in max(folder.glob("checkpoint-*")).iterdir())


def changes(kv: kvtrain.KVStore, folder: Path, rows: int) -> None:
    table = kv.table("table", DIM, optimizer=kvtrain.optim.Adagrad(lr=0.1))

    def push(ids: Any) -> None:
        table.push(ids, np.ones((len(ids), DIM), np.float32))
        kv.barrier()

    for first in range(0, rows, 1 << 18):
        push(np.arange(first, min(rows, first + (1 << 18))))
    whole = 0
    for repeat in range(1 + REPEATS):
        held, future = timed(kv.save_async, folder)
        written, _ = timed(future.wait)
        size = newest_bytes(folder)
        whole = whole or size
        print(
            f"{'1% changed' if repeat else 'whole':10}  {size:>13,} bytes ({size / whole:.2%})",
            f"held {held * 1e3:.1f} ms",
            f"committed after {(held + written) * 1e3:.0f} ms",
            sep="  ",
        )
        push(np.random.default_rng(repeat).choice(rows, rows // 100, replace=False))
    print(f"load of the chain {timed(kv.load, folder)[0]:.2f} s")


def keys(kv: kvtrain.KVStore, folder: Path, count: int) -> None:
    kv.init([f"layer{i}.weight" for i in range(count)], [np.ones(DIM, np.float32)] * count)
    for _ in range(REPEATS):
        print(f"save {timed(kv.save, folder)[0]:.2f} s  load {timed(kv.load, folder)[0]:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["changes", "keys"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int)
    options = parser.parse_args()
    with kvtrain.create() as kv:
        if options.case == "changes":
            changes(kv, options.folder, options.count or 8_000_000)
        else:
            keys(kv, options.folder, options.count or 60_000)


if __name__ == "__main__":
    main()
