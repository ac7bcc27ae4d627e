"""How a server's cost grows with the job, and a model of that, over loopback TCP."""

import itertools
from dataclasses import dataclass

import jobs
import numpy as np
from hosts import Host
from jobs import Result

CHUNK_VALUES = 1 << 16
KEYS, VALUES = 8, 4 * CHUNK_VALUES
WORKERS, SERVERS = (1, 2, 4, 8, 16, 32), (1, 2, 4, 8)


@dataclass(frozen=True)
class Point:
    workers: int = 2
    servers: int = 1
    keys: int = KEYS
    values: int = VALUES

    def megabytes(self) -> float:
        """That a server holds."""
        return 4e-6 * self.keys * self.values / self.servers

    def terms(self) -> list[float]:
        """Those of the model: megabytes pushed to a server, and megabytes that it updates."""
        return [self.workers * self.megabytes(), self.megabytes()]


def _measure(workers: int, servers: int, job: Result) -> Result:
    job = {"rounds": 30, "command": str(jobs.KVTRAIN)} | job
    return jobs.on_kvtrain(
        [Host()] * (1 + workers), "server_costs.py", job, "tcp", servers, ["--server-threads=1"]
    )


def resnet50_sizes() -> dict[str, int]:
    """Its 161 parameters, under torchvision's names."""
    sizes = {"fc.weight": 2048 * 1000, "fc.bias": 1000}

    def add(conv: str, norm: str, inputs: int, outputs: int) -> None:
        sizes[f"{conv}.weight"] = inputs * outputs
        sizes[f"{norm}.weight"] = sizes[f"{norm}.bias"] = outputs

    add("conv1", "bn1", 3 * 7 * 7, 64)
    channels = 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width = 64 << stage
        for block in range(blocks):
            name = f"layer{stage + 1}.{block}"
            add(f"{name}.conv1", f"{name}.bn1", channels, width)
            add(f"{name}.conv2", f"{name}.bn2", 3 * 3 * width, width)
            add(f"{name}.conv3", f"{name}.bn3", width, 4 * width)
            if block == 0:
                add(f"{name}.downsample.0", f"{name}.downsample.1", channels, 4 * width)
            channels = 4 * width
    return sizes


def measure() -> Result:
    points = [Point(workers=count) for count in WORKERS]
    points += [Point(workers=8, servers=count) for count in SERVERS[1:]]
    points += [Point(32, 8), Point(keys=10 * KEYS), Point(values=10 * VALUES)]
    dense = []
    for point in points:
        sizes = {f"key{index}": point.values for index in range(point.keys)}
        dense.append(vars(point) | _measure(point.workers, point.servers, {"sizes": sizes}))
    tables = [
        {"rows": rows, "ids": ids} | _measure(2, 1, {"rows": rows, "ids": ids, "dim": 16})
        for rows, ids in itertools.product((400_000, 4_000_000), (6_554, 65_536))
    ]
    resnet = [_measure(2, count, {"sizes": resnet50_sizes(), "rounds": 3}) for count in (2, 5, 8)]
    return {"dense": dense, "tables": tables, "resnet": resnet}


def point_of(row: Result) -> Point:
    return Point(row["workers"], row["servers"], row["keys"], row["values"])


def fit(dense: list[Result]) -> np.ndarray:
    """Milliseconds of CPU for each of the terms, with the least relative error."""
    terms = np.array([np.divide(point_of(row).terms(), np.mean(row["cpu_ms"])) for row in dense])
    return np.linalg.lstsq(terms, np.ones(len(dense)), rcond=None)[0]
