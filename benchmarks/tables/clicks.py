"""Generated clicks in Criteo's layout, whose label depends on every column and on some pairs."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

COUNTS = [f"I{number}" for number in range(1, 14)]
IDS = [f"C{number}" for number in range(1, 27)]
# Each id is drawn by Zipf's law from a vocabulary of one of these sizes, in turn.
VOCABULARIES = [8, 30, 300, 5000, 100_000, 10_000_000]
PAIRS = [(0, 1), (1, 2), (6, 8), (7, 9), (12, 13)]
MISSING = 0.1


def _scrambled(keys: np.ndarray, salt: int) -> np.ndarray:
    bits = (keys.astype(np.uint64) * np.uint64(64) + np.uint64(salt)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    return ((bits ^ bits >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)) >> np.uint64(32)


def _effect(keys: np.ndarray, salt: int, deviation: float) -> np.ndarray:
    """The same for every seed, so that one file can test another's model."""
    return (_scrambled(keys, salt) / 2**32 - 0.5) * deviation * 12**0.5


def generate(rows: int, seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    logit, columns, ranks = np.full(rows, -1.4), [], []

    def add(name: str, cells: pl.Series, effect: np.ndarray) -> None:
        present = random.random(rows) > MISSING
        columns.append(cells.set(pl.Series(~present), None).alias(name))
        logit[present] += effect[present]

    for index, name in enumerate(COUNTS):
        counts = (5000 ** random.random(rows)).astype(np.int64) - 1
        add(name, pl.Series(counts), 0.2 * np.sin(index + np.log1p(counts) / 2))
    for index, name in enumerate(IDS):
        ranks.append((VOCABULARIES[index % 6] ** random.random(rows)).astype(np.int64))
        digits = _scrambled(ranks[-1], 32 + index).astype(">u4").tobytes().hex().encode()
        add(
            name,
            pl.Series(np.frombuffer(digits, "S8")).cast(pl.String),
            _effect(ranks[-1], index, 0.15),
        )
    for index, (a, b) in enumerate(PAIRS):
        logit += _effect(ranks[a] * 2**24 + ranks[b], 58 + index, 0.3)
    label = pl.Series("label", random.random(rows) * (1 + np.exp(-logit)) < 1).cast(pl.Int8)
    return pl.DataFrame([label, *columns])


def write_criteo(rows: int, seed: int, path: Path) -> None:
    piece = 500_000
    with path.open("wb") as file:
        for first in range(0, rows, piece):
            frame = generate(min(piece, rows - first), seed * 1000 + first // piece)
            frame.write_csv(file, separator="\t", include_header=False)


if __name__ == "__main__":
    write_criteo(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
