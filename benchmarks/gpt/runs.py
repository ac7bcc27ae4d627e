"""Trains the GPT of examples/gpt.py through kvtrain or DDP, and keeps each result in a file.

    runs.py kvtrain compression=topk local_steps=72 --seeds 0 1 2
    runs.py powersgd rank=4

A run whose settings are in the file already is not repeated.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "benchmarks/peers/programs/gpt_training.py"
RESULTS = ROOT / "build/gpt.jsonl"

Result = dict[str, Any]


@dataclass(frozen=True)
class Run:
    through: str
    # The arguments of DistributedOptimizer, or of the peer.
    options: dict[str, Any] = field(default_factory=dict)
    workers: int = 2
    seed: int = 0
    steps: int = 3024
    lr: float = 4e-3


def _train(run: Run) -> Result:
    script = [str(PROGRAM), json.dumps(asdict(run))]
    if run.through == "kvtrain":
        launch = ["kvtrain", "launch", f"--workers={run.workers}", "--servers=1", "--"]
        launch.append(sys.executable)
    else:
        launch = ["torch.distributed.run", "--standalone", f"--nproc-per-node={run.workers}"]
    ended = subprocess.run([sys.executable, "-m", *launch, *script], capture_output=True, text=True)
    if ended.returncode != 0:
        raise SystemExit(f"{run} failed:\n{ended.stdout}{ended.stderr}")
    line = next(line for line in ended.stdout.splitlines() if '"curve"' in line)
    return {"run": asdict(run), **json.loads(line[line.index("{") :])}


def result_of(run: Run, results: Path = RESULTS, again: bool = False) -> Result:
    """The run's latest result in the file. It is trained first if there is none."""
    lines = results.read_text().splitlines() if results.exists() and not again else []
    for result in map(json.loads, reversed(lines)):
        if result["run"] == asdict(run):
            return dict(result)
    result = _train(run)
    with results.open("a") as file:
        print(json.dumps(result), file=file)
    return result


def summary(result: Result) -> str:
    last = result["curve"][-1]
    whole = result["whole"] * last["step"]
    losses = " ".join(f"{point['loss']:.4f}" for point in result["curve"])
    return (
        f"{Run(**result['run'])}\n  losses {losses}; {whole / last['sent']:,.1f} times fewer bytes "
        f"sent, {whole / last['received']:,.1f} received; {last['seconds']:.1f} s"
    )


def _option(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value)
    except json.JSONDecodeError:
        return name, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("through", choices=["kvtrain", "ddp", "fp16", "powersgd", "post-local"])
    parser.add_argument("options", nargs="*", type=_option, metavar="NAME=VALUE")
    parser.add_argument("--workers", type=int, default=Run.workers)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=Run.steps)
    parser.add_argument("--lr", type=float, default=Run.lr)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--again", action="store_true", help="repeat runs that the file has")
    flags = parser.parse_args()
    for seed in flags.seeds:
        run = Run(flags.through, dict(flags.options), flags.workers, seed, flags.steps, flags.lr)
        print(summary(result_of(run, flags.results, flags.again)), flush=True)


if __name__ == "__main__":
    main()
