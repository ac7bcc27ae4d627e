"""Writes the tables between the marks in the manual, and the plots of docs/performance.md."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import mean, median

import growth
import numpy as np
from jobs import Result
from matplotlib.figure import Figure

sys.path.append(str(Path(__file__).parents[1]))
import manual

MODELLED_WORKERS = 256


def _number(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def _spread(values: Sequence[float]) -> str:
    return f"{_number(median(values))} ({_number(min(values))} to {_number(max(values))})"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows)
    )


def _best(case: Result, contender: Result) -> tuple[str, list[float]]:
    """The peer's best settings, and their figures. There are none if it did not run each time."""
    repeats = len(case["contenders"][0]["figures"][""])
    tried = [each for each in contender["figures"].items() if len(each[1]) == repeats]
    pick = max if _is_rate(case) else min
    return pick(tried, key=lambda each: median(each[1]), default=("", []))


def _is_rate(case: Result) -> bool:
    return str(case["unit"]).endswith("a second")


def _ratios(case: Result, peer: Result) -> list[float]:
    """How many times as fast kvtrain was, in each turn."""
    pairs = zip(case["contenders"][0]["figures"][""], _best(case, peer)[1], strict=False)
    return [own / other if _is_rate(case) else other / own for own, other in pairs]


def _ratio_table(cases: Sequence[Result]) -> str:
    rows = []
    for case in cases:
        own, *peers = case["contenders"]
        rows.append(
            [case["work"], "kvtrain", f"{_spread(own['figures'][''])} {case['unit']}", "", ""]
        )
        for peer in peers:
            label, figures = _best(case, peer)
            if not figures:
                rows.append(["", peer["name"], f"did not run: {peer['error']}", "", ""])
                continue
            ratios, target = _ratios(case, peer), peer["target"]
            verdict = target and f"{target:.3g}, {'met' if median(ratios) >= target else 'missed'}"
            name = f"{peer['name']} ({label})" if len(peer["figures"]) > 1 else peer["name"]
            rows.append(["", name, _spread(figures), _spread(ratios), verdict or ""])
    return _table(["work", "system", "figure", "kvtrain's speed over it", "aim"], rows)


def _plot_ratios(cases: Sequence[Result]) -> Figure:
    bars = {
        f"{case['name']}: {peer['name'].strip('`')}": ratios
        for case in cases
        for peer in case["contenders"][1:]
        if (ratios := _ratios(case, peer))
    }
    figure = Figure(figsize=(7, 5), layout="constrained")
    axes = figure.subplots()
    middles = np.array([median(each) for each in bars.values()])
    ends = np.array([(min(each), max(each)) for each in bars.values()]).T
    axes.barh(list(bars), middles - 1, left=1, xerr=abs(ends - middles))
    axes.set(xscale="log", xlabel="kvtrain's speed over the peer's")
    axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
    axes.minorticks_off()
    axes.invert_yaxis()
    return figure


def _dense_table(dense: Sequence[Result], costs: np.ndarray) -> str:
    def line(point: growth.Point, cpu: str, traffic: str) -> list[object]:
        modelled = _number(costs @ point.terms()), _number(2 * point.terms()[0])
        shape = f"{point.keys} of {point.values:,}"
        return [point.workers, point.servers, shape, cpu, modelled[0], traffic, modelled[1]]

    rows = [
        line(growth.point_of(row), _number(mean(row["cpu_ms"])), _number(mean(row["bytes"]) / 1e6))
        for row in dense
    ]
    rows += [line(growth.Point(MODELLED_WORKERS, count), "not run", "not run") for count in (8, 32)]
    errors = [costs @ growth.point_of(row).terms() / mean(row["cpu_ms"]) - 1 for row in dense]
    head = ["workers", "servers", "keys", "CPU, ms", "model", "traffic, MB", "model"]
    return (
        f"{_table(head, rows)}\n\nThe fit is a = {costs[0]:.2f} and b = {costs[1]:.2f} ms a MB. "
        f"Against the measured points it errs by {min(errors):+.0%} to {max(errors):+.0%}."
    )


def _plot_growth(dense: Sequence[Result], costs: np.ndarray) -> Figure:
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    counts = [1 << power for power in range(MODELLED_WORKERS.bit_length())]
    for servers in growth.SERVERS:
        model = [costs @ growth.Point(count, servers).terms() for count in counts]
        (line,) = axes.loglog(counts, model, "--", linewidth=1, label=f"servers: {servers}")
        for row in dense:
            if growth.point_of(row) == growth.Point(row["workers"], servers):
                axes.plot(row["workers"], mean(row["cpu_ms"]), "o", color=line.get_color())
    axes.set(
        xlabel="workers",
        ylabel="a server's CPU, ms a round",
        title="dots are measured; lines are the model",
    )
    axes.set_xticks(counts, map(str, counts))
    axes.legend()
    return figure


def _machine(cases: Sequence[Result]) -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    turns = len(cases[0]["contenders"][0]["figures"][""])
    return (
        f"From `make bench` on {len(os.sched_getaffinity(0))} cores of "
        f"{name[1] if name else os.uname().machine}, with PyTorch {version('torch')}.\n"
        f"Each figure is the median of {turns} turns, with the lowest and the highest."
    )


def write_ratios(page: str, cases: Sequence[Result]) -> None:
    manual.fill(page, {"ratios": f"{_machine(cases)}\n\n{_ratio_table(cases)}"})


def write(cases: Sequence[Result], grown: Result) -> None:
    costs = growth.fit(grown["dense"])
    sections = {
        "dense": _dense_table(grown["dense"], costs),
        "tables": _table(
            ["rows in the table", "each worker's ids", "CPU, ms", "traffic, MB"],
            (
                [
                    f"{row['rows']:,}",
                    f"{row['ids']:,}",
                    _number(row["cpu_ms"][0]),
                    _number(row["bytes"][0] / 1e6),
                ]
                for row in grown["tables"]
            ),
        ),
        "balance": _table(
            ["servers", "the busiest one's bytes over the mean"],
            (
                [len(row["bytes"]), f"{max(row['bytes']) / mean(row['bytes']):.2f}"]
                for row in grown["resnet"]
            ),
        ),
    }
    manual.fill("performance.md", sections)
    write_ratios("performance.md", cases)
    _plot_ratios(cases).savefig(manual.DOCS / "plots/ratios.png")
    _plot_growth(grown["dense"], costs).savefig(manual.DOCS / "plots/growth.png")
