"""The inputs and the clock that every system's rounds share. It needs only NumPy, of any version.

A program takes its settings as JSON. Its first worker prints a `figure`, and in `check` values that
must agree among the systems.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from types import SimpleNamespace

import numpy as np

WORKERS = 2
LR = 0.05
WARM_UP = 2


def settings() -> SimpleNamespace:
    return SimpleNamespace(**json.loads(sys.argv[1]))


def gradient(rank: int, *shape: int) -> np.ndarray:
    return np.random.RandomState(rank).normal(0, 0.2, shape).astype(np.float32)


def row_ids(rank: int, job: SimpleNamespace) -> list[np.ndarray]:
    """Distinct ids in random order, for each round."""
    shuffled = np.random.RandomState(rank).permutation(job.rows).astype(np.int64)
    starts = np.linspace(0, job.rows - job.ids, WARM_UP + job.rounds).astype(int)
    return [shuffled[start : start + job.ids] for start in starts]


def checked_ids(job: SimpleNamespace) -> np.ndarray:
    return np.arange(0, job.rows, job.rows // 200)


def sample(values: np.ndarray) -> np.ndarray:
    return values[:: max(1, len(values) // 2000)]


def median_ms(
    rounds: int, one_round: Callable[[int], object], untimed: Callable[[], object] = tuple
) -> float:
    times = []
    for index in range(WARM_UP + rounds):
        untimed()
        start = time.perf_counter()
        one_round(index)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UP:])


def report(rank: int, figure: float, check: Iterable[float], **more: object) -> None:
    if rank == 0:
        print(json.dumps({"figure": figure, "check": list(map(float, check)), **more}), flush=True)


def report_rows(rank: int, job: SimpleNamespace, round_ms: float, rows: np.ndarray) -> None:
    report(rank, 1000 * WORKERS * job.ids / round_ms, rows.ravel())
