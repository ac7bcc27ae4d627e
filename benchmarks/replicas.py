"""What a second copy costs: `mlp` under 2bit-auto with one copy and with two, in turn."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

IMAGES = "/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz"


def examples_per_second(program: str, servers: int, replicas: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--model=mlp --compression=2bit-auto --epochs=3 -n 2 -s {servers}".split()
        command = [program, "train", *flags, f"--replicas={replicas}", "--train", IMAGES]
        subprocess.run([*command, "--job-dir", folder], check=True, stdout=subprocess.DEVNULL)
        return float(json.loads(Path(folder, "summary.json").read_text())["samples_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/release/bin/kvtrain")
    parser.add_argument("--servers", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=5)
    args = parser.parse_args()
    costs = []
    for _ in range(args.pairs):
        one, two = (examples_per_second(args.program, args.servers, copies) for copies in (1, 2))
        costs.append(1 - two / one)
        print(f"one copy {one:.0f} examples/s, two {two:.0f}: {costs[-1]:.1%} less", flush=True)
    print(f"median {statistics.median(costs):.1%}, from {min(costs):.1%} to {max(costs):.1%}")


if __name__ == "__main__":
    main()
