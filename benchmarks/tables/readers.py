"""For each format, on generated clicks: the speed of reading, how four workers divide the first
pass, and a worker's memory at ten times the data.
"""

import argparse
import gzip
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import clicks
import page
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

Write = Callable[[pl.DataFrame, Path], object]


def packed(codec: str) -> Write:
    def write(frame: pl.DataFrame, path: Path) -> None:
        with (
            gzip.open(path, "wb", 1)
            if codec == "gzip"
            else pa.CompressedOutputStream(str(path), codec) as file
        ):
            file.write(frame.write_csv().encode())

    return write


def write_libsvm(frame: pl.DataFrame, path: Path) -> None:
    counts = [pl.format(f"{at}:{{}}", name) for at, name in enumerate(clicks.COUNTS)]
    ids = [pl.format("{}:1", pl.col(name).hash(at)) for at, name in enumerate(clicks.IDS)]
    line = pl.concat_str("label", *counts, *ids, separator=" ", ignore_nulls=True)
    frame.fill_null("").select(line).write_csv(path, include_header=False)


FORMATS: dict[str, Write] = {
    "CSV": pl.DataFrame.write_csv,
    "CSV in gzip": packed("gzip"),
    "CSV in zstd": packed("zstd"),
    "Parquet from Polars": pl.DataFrame.write_parquet,
    "Parquet from pyarrow": lambda frame, path: pq.write_table(frame.to_arrow(), path),
    "Arrow": pl.DataFrame.write_ipc,
    "JSON lines": pl.DataFrame.write_ndjson,
    "LibSVM": write_libsvm,
}


def start(path: Path, workers: int) -> psutil.Popen:
    job = path.with_suffix(".run")
    shutil.rmtree(job, ignore_errors=True)
    flags = ["--model=linear", "--epochs=1", "--batch-size=1024", "--max-rows=100000"]
    command = [page.KVTRAIN, "train", "--train", path, f"--workers={workers}", "--job-dir", job]
    return psutil.Popen(
        [*command, *flags], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def watch(path: Path, workers: int, to_the_end: bool) -> tuple[float, float]:
    """The most CPU seconds that a worker takes before its first step, and its peak memory in MB."""
    with start(path, workers) as job:
        next(line for line in job.stdout if "training linear" in line)
        trainers = [each for each in job.children(recursive=True) if "train" in each.cmdline()[1:2]]
        seconds = max(sum(each.cpu_times()[:2]) for each in trainers)
        peak = 0
        if to_the_end:
            next(line for line in job.stdout if "train loss" in line)
            status = Path(f"/proc/{trainers[0].pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0])
        else:
            job.terminate()
        job.stdout.read()
    return seconds, peak * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", default=list(FORMATS), choices=list(FORMATS))
    flags = parser.parse_args()
    frame = clicks.generate(flags.rows, seed=0)
    table = [
        [
            "format",
            "rows a second, in order",
            "shuffled",
            "CPU before the first step: 1 worker",
            "each of 4",
            "memory: a tenth of the rows",
            "all",
        ]
    ]
    for name in flags.formats:
        with tempfile.TemporaryDirectory() as folder:
            small, large = Path(folder, "small"), Path(folder, "large")
            FORMATS[name](frame.head(flags.rows // 10), small)
            FORMATS[name](frame, large)
            times = subprocess.check_output(
                [page.BUILD / "benchmarks/clicks", "parse", large]
            ).split()
            alone, peak = watch(large, 1, to_the_end=True)
            divided, _ = watch(large, 4, to_the_end=False)
            _, small_peak = watch(small, 1, to_the_end=True)
        rates = [f"{round(flags.rows / float(seconds), -3):,.0f}" for seconds in times]
        table.append(
            [
                name,
                *rates,
                f"{alone:.1f} s",
                f"{divided / alone:.0%}",
                f"{small_peak:.0f} MB",
                f"{peak:.0f} MB",
            ]
        )
        print(*table[-1], sep="; ", flush=True)
    page.fill("readers", table, "data.md")


if __name__ == "__main__":
    main()
