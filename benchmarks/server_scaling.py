"""Measures how one server's throughput grows with its threads, by `kvtrain bench`.

The workers share the server's host, so it scales only while they leave it cores.
"""

import argparse
import json
import os
import subprocess

# The flags of `kvtrain bench`, and the figure that it reports.
LOADS = {
    "dense": (["dense"], "values_per_second"),
    "2bit-auto": (["dense", "--compression=2bit-auto"], "values_per_second"),
    "rows": (["sparse", "--rows=1000000"], "rows_per_second"),
}


def throughput(options: argparse.Namespace, load: str, threads: int) -> float:
    """In millions a second, of all workers."""
    flags, figure = LOADS[load]
    shape = [f"--workers={options.workers}", "--servers=1", f"--server-threads={threads}"]
    command = [options.kvtrain, "bench", *flags, *shape, f"--rounds={options.rounds}", "--json"]
    return float(options.workers * json.loads(subprocess.check_output(command))[figure] / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvtrain", default="build/release/bin/kvtrain")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 4, 8, 12])
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()

    cores = len(os.sched_getaffinity(0))
    print(f"{options.workers} workers, {cores} cores; millions of values or rows a second")
    print("threads" + "".join(f"{load:>20}" for load in LOADS))
    first: list[float] = []
    for threads in options.threads:
        rates = [throughput(options, load, threads) for load in LOADS]
        first = first or rates
        cells = (
            f"{rate:.1f} ({rate / base:.2f}x)" for rate, base in zip(rates, first, strict=True)
        )
        print(f"{threads:7}" + "".join(f"{cell:>20}" for cell in cells))


if __name__ == "__main__":
    main()
