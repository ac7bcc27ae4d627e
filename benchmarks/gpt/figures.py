"""Trains the runs that the results file lacks, and rewrites the figures of docs/local-steps.md."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure
from runs import RESULTS, ROOT, Result, Run, result_of

sys.path.append(str(Path(__file__).parents[1]))
import manual

PERIOD = 72
LOCAL = Run("kvtrain", {"local_steps": PERIOD})
SPARSE = Run("kvtrain", {"local_steps": 76, "compression": "topk"})
# Each system's first run, and its number of seeds. The first is the baseline.
SYSTEMS = {
    "DDP": (Run("ddp"), 3),
    "DDP, fp16": (Run("fp16"), 1),
    "DDP, PowerSGD of rank 4": (Run("powersgd", {"rank": 4}), 1),
    "post-local SGD": (Run("post-local", {"period": PERIOD, "warmup_steps": PERIOD}), 1),
    "`2bit-auto` at every step": (Run("kvtrain", {"compression": "2bit-auto"}), 3),
    "local steps": (LOCAL, 3),
    "local steps, `topk`": (SPARSE, 3),
    "local steps, `H` = 378": (Run("kvtrain", {"local_steps": 378}), 3),
    "local steps, 4 workers": (dataclasses.replace(LOCAL, workers=4), 1),
    "local steps, `topk`, 4 workers": (dataclasses.replace(SPARSE, workers=4), 1),
}
# The systems that are also trained at AdamW's default rate.
DEFAULT_LR = 1e-3
AT_DEFAULT_LR = ["DDP", *(name for name in SYSTEMS if name.startswith("local"))]


def _last(results: Sequence[Result], name: str) -> list[float]:
    return [result["curve"][-1][name] for result in results]


def _row(name: str, results: Sequence[Result], baseline: Sequence[Result]) -> str:
    losses, first = _last(results, "loss"), results[0]
    gap = mean(losses) / mean(_last(baseline, "loss")[: len(losses)]) - 1
    whole = first["whole"] * first["run"]["steps"]
    sent, received = (max(_last(results, way)) for way in ("sent", "received"))
    cells = [
        name,
        ", ".join(f"{loss:.3f}" for loss in losses),
        "" if results is baseline else f"{gap:+.1%}",
        f"{whole / sent:,.0f}",
        f"{whole / received:,.0f}",
        f"{whole / (max(sent, received) + max(first['first_bytes'], first['whole'])):,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def _table(systems: dict[str, list[Result]]) -> str:
    head = [
        "| system | validation loss, by seed | above DDP's | times fewer bytes sent | received "
        "| with the first broadcast |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    return "\n".join(head + [_row(name, each, systems["DDP"]) for name, each in systems.items()])


def _plot(systems: dict[str, list[Result]]) -> Figure:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, results in systems.items():
        curve = results[0]["curve"]
        axes.semilogx(
            [max(point["sent"], point["received"]) / 1e6 for point in curve],
            [point["loss"] for point in curve],
            "o-" if results[0]["run"]["workers"] == 2 else "o--",
            markevery=[-1],
            label=name.replace("`", ""),
        )
    axes.axhline(systems["DDP"][0]["curve"][-1]["loss"], color="gray", linewidth=0.5)
    axes.set(xlabel="MB that a worker has sent or received, whichever is more")
    axes.set(ylabel="validation loss")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _write_table(name: str, systems: dict[str, list[Result]]) -> None:
    manual.fill("local-steps.md", {name: _table(systems)})
    print(_table(systems))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    results = parser.parse_args().results

    def trained(name: str, lr: float) -> list[Result]:
        run, seeds = SYSTEMS[name]
        return [
            result_of(dataclasses.replace(run, seed=seed, lr=lr), results) for seed in range(seeds)
        ]

    tuned = {name: trained(name, Run.lr) for name in SYSTEMS}
    _write_table("tuned rate", tuned)
    _plot(tuned).savefig(ROOT / "docs/plots/loss-and-bytes.png")
    _write_table("default rate", {name: trained(name, DEFAULT_LR) for name in AT_DEFAULT_LR})


if __name__ == "__main__":
    main()
