"""`kvtrain train --follow` and `kvtrain serve` on one job folder, for the programs beside it."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

PROGRAM = os.environ.get("KVTRAIN", str(Path(__file__).parents[2] / "build/release/bin/kvtrain"))
LABEL = "clicked"

Columns = Mapping[str, Sequence[Any] | np.ndarray]


def wait_until(condition: Callable[[], Any], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited for {seconds} s")
        time.sleep(0.005)


def as_csv(columns: Columns) -> str:
    cells = [map(str, np.asarray(values).tolist()) for values in columns.values()]
    return "\n".join([",".join(columns), *map(",".join, zip(*cells, strict=True)), ""])


def as_rows(columns: Columns) -> list[dict[str, Any]]:
    cells = {name: np.asarray(each).tolist() for name, each in columns.items() if name != LABEL}
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def resident_megabytes(process: subprocess.Popen[str]) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6


@contextlib.contextmanager
def _running(*command: Any, **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([PROGRAM, *map(str, command)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Client:
    """One connection to a server."""

    def __init__(self, address: str) -> None:
        self.connection = http.client.HTTPConnection(address, timeout=60)

    def request(self, path: str, body: Any = None) -> tuple[int, str]:
        text = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json"}
        self.connection.request("GET" if body is None else "POST", path, text, headers)
        response = self.connection.getresponse()
        return response.status, response.read().decode()

    def predict(self, rows: list[dict[str, Any]]) -> tuple[int, np.ndarray]:
        """Returns the version, and each row's probability of a click."""
        status, text = self.request("/predict", {"rows": rows})
        if status != 200:
            raise http.client.HTTPException(f"{status}: {text}")
        answer = json.loads(text)
        chances = [each["probabilities"]["1"] for each in answer["predictions"]]
        return answer["version"], np.array(chances)

    def is_ready(self) -> bool:
        return self.request("/v2/health/ready")[0] == 200


class Pipeline(contextlib.ExitStack):
    """Makes `folder`, which must be new. Its processes end with it."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.incoming = folder / "incoming"
        self.job = folder / "run"
        self.incoming.mkdir(parents=True)
        self.files = 0

    def train(self, *flags: Any) -> subprocess.Popen[str]:
        log = self.enter_context((self.folder / "train.out").open("a"))
        command = ["--train", self.incoming, "--label", LABEL, "--follow", "--job-dir", self.job]
        return self.enter_context(_running("train", *command, *flags, stdout=log, stderr=log))

    def serve(self, job: Path | None = None) -> tuple[subprocess.Popen[str], str]:
        """Returns the server and its address."""
        out = self.folder / f"serve-{(job or self.job).name}.out"
        log = self.enter_context(out.open("w"))
        command = ["serve", "--job-dir", job or self.job, "--port", 0]
        server = self.enter_context(_running(*command, stdout=log, stderr=log))
        wait_until(lambda: "\n" in out.read_text())
        return server, re.findall(r"listening on (\S+)", out.read_text())[0]

    def deliver(self, columns: Columns) -> float:
        """Writes a file under a temporary name, and returns the moment of its rename."""
        self.files += 1
        path = self.incoming / f"{self.files:06}.csv"
        path.with_suffix(".tmp").write_text(as_csv(columns))
        now = time.monotonic()
        path.with_suffix(".tmp").rename(path)
        return now

    def checkpoints(self) -> list[Path]:
        return sorted((self.job / "checkpoints").glob("checkpoint-*"))

    def version(self) -> int:
        """The number of the newest checkpoint, or 0."""
        return max((int(path.name.split("-")[1]) for path in self.checkpoints()), default=0)
