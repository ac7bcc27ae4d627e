"""The time and memory that kvtrain needs to reach CatBoost's final log loss on generated clicks.

Both start from the same file with their defaults. kvtrain is given the fewest whole epochs that
reach that loss on the test file, and its time includes reading the file and writing the model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import clicks
import page

MAX_EPOCHS = 3


def measured(*command: Any) -> tuple[str, float, float]:
    """The command's output, its seconds and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    output = process.stdout.read() if process.stdout else ""
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return output, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def train_catboost(folder: Path, iterations: int) -> None:
    import catboost
    from sklearn.metrics import log_loss

    roles = ["0\tLabel", *(f"{column}\tCateg" for column in range(14, 40))]
    (folder / "roles").write_text("\n".join(roles))

    def pool(name: str) -> catboost.Pool:
        return catboost.Pool(str(folder / name), column_description=str(folder / "roles"))

    model = catboost.CatBoostClassifier(iterations, allow_writing_files=False)
    model.fit(pool("train"), log_cout=sys.stderr)
    test = pool("test")
    print(log_loss(list(map(float, test.get_label())), model.predict_proba(test)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--iterations", type=int, default=1000, help="CatBoost's (its default)")
    parser.add_argument("--catboost-in", type=Path, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.catboost_in:
        return train_catboost(flags.catboost_in, flags.iterations)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak memory is at least its parent's at the fork.
        for part, rows, seed in (("train", flags.rows, 1), ("test", 200_000, 2)):
            subprocess.run(
                [sys.executable, clicks.__file__, str(rows), str(seed), folder / part], check=True
            )
        output, *theirs = measured(sys.executable, *sys.argv, "--catboost-in", folder)
        goal = float(output)
        for epochs in range(1, MAX_EPOCHS + 1):
            job = ["--job-dir", folder / f"run{epochs}"]
            _, *ours = measured(
                page.KVTRAIN, "train", "--train", folder / "train", "--epochs", epochs, *job
            )
            loss = json.loads(
                measured(page.KVTRAIN, "evaluate", "--data", folder / "test", *job)[0]
            )["loss"]
            if loss <= goal:
                break
    page.fill(
        "race",
        [
            [f"{flags.rows:,} rows", "test log loss", "time", "peak memory"],
            [
                f"CatBoost, {flags.iterations} trees",
                f"{goal:.4f}",
                f"{theirs[0]:.0f} s",
                f"{theirs[1]:.2f} GB",
            ],
            [
                f"kvtrain, {epochs} epoch{'s' * (epochs > 1)}",
                f"{loss:.4f}",
                f"{ours[0]:.0f} s ({ours[0] / theirs[0]:.0%})",
                f"{ours[1]:.2f} GB ({ours[1] / theirs[1]:.0%})",
            ],
        ],
    )


if __name__ == "__main__":
    main()
