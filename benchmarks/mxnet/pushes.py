"""The pushes that both stores are given. As a script, it compares the values that they saved."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]

WORKERS = 2
ROUNDS = 8


@dataclass(frozen=True)
class Case:
    """MXNet sets an optimizer and a codec for a whole job, so each case is a job there."""

    name: str
    lr: float | None = None
    threshold: float | None = None
    row_sparse: bool = False

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        # MXNet spreads a key of more than a million values over its servers.
        return {f"{self.name} small": (7, 5), f"{self.name} large": (1100, 1000)}


# The rates are powers of two, so that a fused multiply-add rounds no differently.
CASES = [
    Case("dense sum"),
    Case("dense SGD", lr=0.125),
    Case("row-sparse SGD", lr=0.125, row_sparse=True),
    Case("2bit sum", threshold=0.5),
    Case("2bit SGD", lr=0.125, threshold=0.75),
]


def values(shape: tuple[int, ...], *seed: int) -> Floats:
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def first_value(shape: tuple[int, int]) -> Floats:
    return values(shape, 0)


def gradient(shape: tuple[int, int], rank: int, step: int) -> Floats:
    return values(shape, 1, rank, step)


def some_rows(shape: tuple[int, int], rank: int, step: int) -> tuple[npt.NDArray[np.int64], Floats]:
    ids = np.flatnonzero(values(shape[:1], 2, rank, step) > 0.25)
    return ids, gradient(shape, rank, step)[ids]


def compare(folder: Path) -> bool:
    same = True
    for key in (key for case in CASES for key in case.shapes):
        theirs, ours = (
            np.stack([np.load(folder / f"{store} {key} {rank}.npy") for rank in range(WORKERS)])
            for store in ("mxnet", "kvtrain")
        )
        changes = np.diff(ours, axis=1)
        differing = np.count_nonzero(theirs != ours)
        print(f"{key:22} {differing} of {ours.size} pulled values differ")
        same &= differing == 0 and changes.min() < 0 < changes.max()
    return same


if __name__ == "__main__":
    sys.exit(0 if compare(Path(sys.argv[1])) else 1)
