"""Plots a followed model against a frozen one on drifting clicks, with the memory that it takes.

    drift.py FOLDER [--updates 1000] [--plot docs/plots/drift.png]

FOLDER must be new. The frozen model is a copy of the followed one after a tenth of the updates.
Both are served, and score each file before it is delivered. Every example has a visit id that is
new, so only `--max-rows` keeps the tables from growing. No file is ever removed.
"""

import argparse
import contextlib
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from clicks import Clicks
from pipeline import LABEL, Client, Pipeline, as_rows, resident_megabytes, wait_until
from scipy.stats import mannwhitneyu

FILE_EXAMPLES = 500
MAX_ROWS = 20_000
DRIFT_EXAMPLES = 250_000
# So many updates make one point of AUC.
WINDOW = 20


def auc(scores: np.ndarray, labels: np.ndarray) -> float:
    positive, negative = scores[labels == 1], scores[labels == 0]
    return float(mannwhitneyu(positive, negative).statistic) / len(positive) / len(negative)


def megabytes_in(folder: Path) -> float:
    while True:
        # The trainer may be pruning it.
        with contextlib.suppress(FileNotFoundError):
            return sum(file.stat().st_size for file in folder.glob("checkpoint-*/*")) / 1e6


def run(folder: Path, updates: int) -> tuple[dict[str, np.ndarray], dict[str, list[float]]]:
    """Returns each model's AUC in each window, and each size in megabytes after each update."""
    clicks = Clicks(DRIFT_EXAMPLES)
    scores: dict[str, list[np.ndarray]] = {"followed": [], "frozen": []}
    sizes: dict[str, list[float]] = {"trainer": [], "server": [], "checkpoints on disk": []}
    labels = []
    with Pipeline(folder) as pipeline:
        trainer = pipeline.train("--publish-every=0", "--max-rows", MAX_ROWS)
        server, address = pipeline.serve()
        followed = frozen = Client(address)
        for update in range(1 + updates):
            visits = {"visit_id": update * FILE_EXAMPLES + np.arange(FILE_EXAMPLES)}
            columns = visits | clicks.draw(FILE_EXAMPLES)
            rows = as_rows(columns)
            if update > 0:
                scores["followed"].append(followed.predict(rows)[1])
                scores["frozen"].append(frozen.predict(rows)[1])
                labels.append(columns[LABEL])
            pipeline.deliver(columns)
            wait_until(followed.is_ready)
            wait_until(lambda: followed.predict(rows[:1])[0] > update)  # noqa: B023
            sizes["trainer"].append(resident_megabytes(trainer))
            sizes["server"].append(resident_megabytes(server))
            sizes["checkpoints on disk"].append(megabytes_in(pipeline.job / "checkpoints"))
            if update == updates // 10:
                wait_until(lambda: not any(pipeline.job.glob("checkpoints/.draft-*")))
                shutil.copytree(pipeline.job, folder / "frozen")
                frozen = Client(pipeline.serve(folder / "frozen")[1])
                wait_until(frozen.is_ready)

    def windows(values: list[np.ndarray]) -> np.ndarray:
        return np.reshape(values[: updates - updates % WINDOW], (-1, WINDOW * FILE_EXAMPLES))

    return {
        name: np.array(list(map(auc, windows(each), windows(labels))))
        for name, each in scores.items()
    }, sizes


def plot(aucs: dict[str, np.ndarray], sizes: dict[str, list[float]], path: Path) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for name in "frozen", "followed":
        left.plot(WINDOW * (1 + np.arange(len(aucs[name]))), aucs[name], label=name)
    left.set(xlabel="updates", ylabel="AUC on the next file", title="On clicks that drift")
    for name, megabytes in sizes.items():
        right.plot(megabytes, label=name, linewidth=1)
    right.set(xlabel="updates", ylabel="MB", title="Resident memory, and disk", ylim=0)
    for axes in left, right:
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--updates", type=int, default=1000)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    aucs, sizes = run(options.folder, options.updates)
    plot(aucs, sizes, options.plot or options.folder / "drift.png")
    for name, values in aucs.items():
        print(f"{name}: AUC {np.array_split(values, 5)[-1].mean():.3f} over the last fifth")
    for name, megabytes in sizes.items():
        fifths = [part.max() for part in np.array_split(megabytes, 5)]
        print(f"{name}: at most", ", ".join(f"{each:.1f}" for each in fifths), "MB in each fifth")


if __name__ == "__main__":
    main()
