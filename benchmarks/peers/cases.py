"""The comparisons: what each system is given, and what counts as the same result."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jobs
from hosts import HUNDRED_MEGABIT, UNSHAPED, Host, shaped
from jobs import ONE_HOST, Result

FASHION = Path("/usr/share/datasets/fashion-mnist")

# It takes the number of the repeat.
Run = Callable[[int], Result]


@dataclass(frozen=True)
class Contender:
    name: str
    # Settings to try, of which the best counts.
    runs: dict[str, Run]
    # How many times as fast kvtrain means to be.
    target: float | None = None


@dataclass(frozen=True)
class Case:
    name: str
    work: str
    unit: str
    # kvtrain is the first.
    contenders: Sequence[Contender]
    # The most by which a result may differ from kvtrain's, relative to its norm.
    tolerance: float = 1e-4


def _kvtrain(hosts: Sequence[Host], job: Result, transport: str = "auto") -> Contender:
    return Contender(
        "kvtrain", {"": lambda _: jobs.on_kvtrain(hosts, "kvtrain_rounds.py", job, transport)}
    )


def _gloo(hosts: Sequence[Host], job: Result, target: float, *buckets: int) -> Contender:
    def run(count: int) -> Run:
        return lambda _: jobs.on_gloo(hosts, "gloo_rounds.py", job | {"buckets": count})

    return Contender("Gloo", {f"buckets: {count}": run(count) for count in buckets}, target)


def _mxnet(name: str, hosts: Sequence[Host], job: Result, target: float | None = None) -> Contender:
    def run(fused: bool) -> Run:
        return lambda _: jobs.on_mxnet(hosts, job | {"fused": fused})

    runs = {"push, pull": run(False)}
    # Its pushpull has no compressed or sparse form.
    if job.get("compressed") is False:
        runs["pushpull"] = run(True)
    return Contender(name, runs, target)


def dense_cases(slow: Sequence[Host]) -> list[Case]:
    large = {"keys": 25, "values": 1_000_000, "rounds": 15, "compressed": False}
    few = large | {"rounds": 5}
    two_bit = few | {"compressed": True}
    small = {"keys": 1, "values": 256, "rounds": 1000, "compressed": False}
    return [
        Case(
            "slow-links",
            "25 keys of a million floats, on 1 Gbit links, with `2bit-auto`, encrypted",
            "ms a round",
            [
                _kvtrain(slow, two_bit),
                _gloo(slow, few, 6.8, 25),
                _mxnet("MXNet, 2-bit", slow, two_bit, 8),
            ],
            # What the codecs have yet to send, which is about one round in seven.
            tolerance=0.3,
        ),
        Case(
            "shared-memory",
            "the same keys whole, on one host, through shared memory",
            "ms a round",
            [_kvtrain(ONE_HOST, large), _gloo(ONE_HOST, large, 2, 4, 25)],
        ),
        Case(
            "loopback",
            "the same over loopback TCP, in the clear",
            "ms a round",
            [
                _kvtrain(ONE_HOST, large, "tcp"),
                _gloo(ONE_HOST, large, 1 / 1.6, 4, 25),
                _mxnet("MXNet", ONE_HOST, large, 1),
            ],
        ),
        Case(
            "small",
            "one key of 256 floats, on one host",
            "ms a round",
            [
                _kvtrain(ONE_HOST, small),
                _gloo(ONE_HOST, small, 3, 1),
                _mxnet("MXNet", ONE_HOST, small),
            ],
        ),
    ]


def table_case() -> Case:
    job = {"rows": 4_000_000, "dim": 16, "ids": 65_536, "rounds": 20}

    def embedding(fbgemm: bool) -> dict[str, Run]:
        python = jobs.FBGEMM_PYTHON if fbgemm else sys.executable
        return {
            "": lambda _: jobs.in_process("embedding_rounds.py", job | {"fbgemm": fbgemm}, python)
        }

    return Case(
        "rows",
        "each worker's pull and Adagrad push of 65,536 rows of 16 floats, of 4 million, over TCP",
        "rows a second",
        [
            _kvtrain(ONE_HOST, job, "tcp"),
            Contender("`nn.Embedding`", embedding(False), 3),
            Contender("FBGEMM", embedding(True), 2),
            _mxnet("MXNet", ONE_HOST, job, 5),
        ],
    )


def model_steps_case() -> Case:
    def run(system: str) -> Run:
        start = jobs.on_kvtrain if system == "kvtrain" else jobs.on_gloo
        return lambda _: start(ONE_HOST, "model_steps.py", {"system": system, "rounds": 20})

    return Case(
        "keys",
        "161 small and large keys from PyTorch, on one host",
        "ms a step",
        [Contender("kvtrain", {"": run("kvtrain")}), Contender("DDP", {"": run("ddp")}, 1.2)],
    )


def many_tables_case() -> Case:
    job = {"tables": 26, "rows": 100_000, "dim": 16, "exponent": 1.05}
    job |= {"batch_size": 1024, "steps": 200}

    def kvtrain(_: int) -> Result:
        return jobs.on_kvtrain(ONE_HOST, "many_tables.py", job)

    def torchrec(sharding: str) -> Run:
        settings = job | {"sharding": sharding}
        return lambda _: jobs.on_gloo(ONE_HOST, "many_tables.py", settings, jobs.FBGEMM_PYTHON)

    shardings = {each: torchrec(each) for each in ("table_wise", "column_wise")}
    return Case(
        "tables",
        "a PyTorch model of 26 tables of 16 floats, with batches of 1,024 for each worker",
        "examples a second",
        [Contender("kvtrain", {"": kvtrain}), Contender("TorchRec", shardings, 1.5)],
    )


def training_cases(folder: Path) -> list[Case]:
    generate = [jobs.BUILD / "release/benchmarks/clicks", "generate", "320000"]
    lines = subprocess.check_output(generate).splitlines(keepends=True)
    clicks = {"train": str(folder / "criteo-train"), "valid": str(folder / "criteo-valid")}
    Path(clicks["train"]).write_bytes(b"".join(lines[:300_000]))
    Path(clicks["valid"]).write_bytes(b"".join(lines[300_000:]))
    images = {
        "train": str(FASHION / "train-images-idx3-ubyte.gz"),
        "valid": str(FASHION / "t10k-images-idx3-ubyte.gz"),
    }

    def case(model: str, data: Result, epochs: int, batch_size: int, target: float) -> Case:
        job = data | {"model": model, "epochs": epochs, "batch_size": batch_size}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in job.items()]
        score = "auc" if data is clicks else "accuracy"
        return Case(
            model,
            f"`{model}`, with batches of {batch_size:,} for each worker, on one host",
            "examples a second",
            [
                Contender(
                    "kvtrain", {"": lambda _: jobs.on_train_command(folder / "run", flags, score)}
                ),
                Contender(
                    "DDP", {"": lambda _: jobs.on_gloo(ONE_HOST, "ddp_training.py", job)}, target
                ),
            ],
            tolerance=0.02,
        )

    return [
        case("mlp", images, 3, 64, 2),
        case("cnn", images, 1, 64, 1.3),
        case("deepfm", clicks, 1, 1024, 3),
    ]


def race_case(slow: Sequence[Host]) -> Case:
    def run(through: str, **more: object) -> Run:
        start = jobs.on_kvtrain if through == "kvtrain" else jobs.on_gloo
        job = {"through": through, "accuracy": 0.78, **more}
        return lambda seed: start(slow, "race.py", job | {"seed": seed})

    return Case(
        "race",
        "a PyTorch MLP of 10 million parameters on 1 Gbit links, up to 78% on Fashion-MNIST",
        "s",
        [
            Contender("kvtrain", {"": run("kvtrain")}),
            Contender("DDP", {"": run("plain")}, 3),
            Contender("DDP, fp16", {"": run("fp16")}, 1),
            Contender("DDP, PowerSGD of rank 4", {"": run("powersgd", rank=4)}, 1),
        ],
        tolerance=0.05,
    )


def gpt_race_case(slow: Sequence[Host]) -> Case:
    job = {"loss": 2.3, "lr": 1e-3}

    def run(through: str, link: str = HUNDRED_MEGABIT, **options: object) -> Run:
        start = jobs.on_kvtrain if through == "kvtrain" else jobs.on_gloo

        def on_link(seed: int) -> Result:
            with shaped(slow, link):
                settings = {"through": through, "options": options, "seed": seed}
                return start(slow, "gpt_race.py", job | settings)

        return on_link

    ranks = {f"rank {rank}": run("powersgd", rank=rank) for rank in (4, 8)}
    unshaped = run("kvtrain", UNSHAPED, local_steps=8)
    return Case(
        "gpt",
        f"a GPT of 430,000 parameters on 100 Mbit links, down to a loss of {job['loss']}",
        "s",
        [
            Contender("kvtrain", {"": run("kvtrain", local_steps=8)}),
            Contender("kvtrain on unshaped links", {"": unshaped}, 1 / 1.15),
            Contender("DDP, PowerSGD", ranks, 1.5),
            Contender("DDP", {"": run("ddp")}, 10),
        ],
        tolerance=0.05,
    )
