"""Compares optimizers on a long stream of generated clicks, with and without drift.

    optimizers.py FOLDER [--examples 1200000]

FOLDER must be new. The figure is the mean loss over the stream's last quarter, of which each
example was scored before it was learned from.
"""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from clicks import Clicks
from pipeline import LABEL, PROGRAM, as_csv

DRIFTS = {"steady": np.inf, "drifting": 500_000}
OPTIMIZERS = ("rmsprop", "adagrad", "adam")
PIECE = 1000


def write_stream(path: Path, clicks: Clicks, examples: int) -> None:
    with path.open("w") as file:
        for piece in range(examples // PIECE):
            text = as_csv(clicks.draw(PIECE))
            file.write(text if piece == 0 else text.partition("\n")[2])


def late_loss(stream: Path, job: Path, optimizer: str) -> float:
    command = [PROGRAM, "train", "--train=-", "--label", LABEL, "--job-dir", job, "--threads=1"]
    command += ["--optimizer", optimizer]
    with stream.open() as file:
        subprocess.run(command, stdin=file, stdout=subprocess.DEVNULL, check=True)
    lines = [json.loads(line) for line in (job / "metrics.jsonl").read_text().splitlines()]
    ends = np.array([0] + [line["train_examples"] for line in lines])
    sums = np.cumsum([0, *(np.diff(ends) * [line["train_loss"] for line in lines])])
    return float(sums[-1] - np.interp(0.75 * ends[-1], ends, sums)) / (0.25 * ends[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--examples", type=int, default=1_200_000)
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        losses = {}
        for drift, examples in DRIFTS.items():
            stream = options.folder / f"{drift}.csv"
            write_stream(stream, Clicks(examples), options.examples)
            for name in OPTIMIZERS:
                job = options.folder / f"{drift} with {name}"
                losses[job.name] = pool.submit(late_loss, stream, job, name)
        for name, loss in losses.items():
            print(f"{name:30} {loss.result():.4f}")


if __name__ == "__main__":
    main()
