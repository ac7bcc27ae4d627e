"""On generated clicks: parsing beside pandas, and training on ten times the input.

After `make test build/venv/bench.installed`, run it with build/venv/bin/python. It needs GNU time.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd

BUILD = Path(__file__).parents[1] / "build/release"
CLICKS = BUILD / "benchmarks/clicks"
KVTRAIN = BUILD / "bin/kvtrain"


def generate(path: Path, count: int) -> Path:
    with path.open("wb") as file:
        subprocess.run([CLICKS, "generate", str(count)], stdout=file, check=True)
    return path


def compare_parsing(path: Path, rounds: int) -> None:
    seconds: dict[str, list[float]] = {"kvtrain": [], "pandas": []}
    types = {column: "float32" if column < 14 else "object" for column in range(40)}
    for _ in range(rounds):
        seconds["kvtrain"].append(float(subprocess.check_output([CLICKS, "parse", path])))
        start = time.perf_counter()
        pd.read_csv(path, sep="\t", header=None, dtype=types, engine="c")
        seconds["pandas"].append(time.perf_counter() - start)
    for name, times in seconds.items():
        print(f"{name:8} parses {path.stat().st_size / 1e6 / statistics.median(times):.0f} MB/s")


def train(path: Path) -> float:
    """Prints the time of one epoch, first pass included, and the worker's peak memory."""
    peak = path.with_suffix(".peak")
    # The tables are bounded, since the worker that exports them holds them whole.
    worker = [
        KVTRAIN,
        "train",
        "--train",
        path,
        "--model=deepfm",
        "--epochs=1",
        "--batch-size=256",
        "--max-rows=100000",
    ]
    launch = [KVTRAIN, "launch", "-n", "1", "--job-dir", path.with_suffix(".run"), "--"]
    start = time.perf_counter()
    subprocess.run(
        [*launch, "/usr/bin/time", "-f%M", "-o", peak, *worker],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    seconds = time.perf_counter() - start
    size, memory = path.stat().st_size / 1e6, int(peak.read_text()) * 1024 / 1e6
    print(f"{size:6.0f} MB: {seconds:.1f} s, the worker's peak {memory:.0f} MB")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=100_000, help="in the smaller file")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small = generate(Path(folder, "small-criteo.txt"), flags.examples)
        large = generate(Path(folder, "large-criteo.txt"), 10 * flags.examples)
        compare_parsing(large, rounds=3)
        first = train(small)
        print(f"ten times the input takes {train(large) / first:.1f} times as long")


if __name__ == "__main__":
    main()
