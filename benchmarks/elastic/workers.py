"""Trains on Fashion-MNIST with 2 workers, and with 2, then 4 and then 1, and compares accuracy."""

import argparse
import functools
import json
import re
import tempfile
from pathlib import Path

from live_job import PROGRAM, launched

FASHION = Path("/usr/share/datasets/fashion-mnist")
EXAMPLES = 60_000


def has_ended(epoch: int, log: Path) -> bool:
    return log.exists() and f"epoch {epoch}/" in log.read_text()


def accuracy(flags: list[str], epochs: int, resizes: bool) -> float:
    data = [
        f"--train={FASHION / 'train-images-idx3-ubyte.gz'}",
        f"--valid={FASHION / 't10k-images-idx3-ubyte.gz'}",
    ]
    worker = [PROGRAM, "train", *data, f"--epochs={epochs}", "--threads=1", *flags]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log = folder / "logs/train.log"
        with launched(folder, ["-n", "2", "--min-workers=1", "--max-workers=4"], worker) as job:
            for epoch, workers in ((epochs // 4, 4), (epochs // 2, 1)) if resizes else ():
                job.wait_until(functools.partial(has_ended, epoch, log))
                if job.scale(f"--workers={workers}").wait() != 0:
                    raise RuntimeError("the job was not resized")
        summary = json.loads((folder / "summary.json").read_text())
        if summary["train_examples"] != epochs * EXAMPLES:
            raise RuntimeError(f"the run trained on {summary['train_examples']} examples")
        if resizes:
            print(
                "; ".join(
                    re.findall(r"step \d+: worker \d (?:has joined|is away)", log.read_text())
                )
            )
        return 100 * float(summary["accuracy"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--compression", default="none")
    args = parser.parse_args()
    for seed in range(args.seeds):
        flags = ["--model=mlp", f"--seed={seed}", f"--compression={args.compression}"]
        steady, resized = (accuracy(flags, args.epochs, resizes) for resizes in (False, True))
        print(f"seed {seed}: steady {steady:.2f}%, resized {resized:.2f}%", flush=True)


if __name__ == "__main__":
    main()
