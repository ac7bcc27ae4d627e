"""`kvtrain serve` against the same `deepfm` in PyTorch behind uvicorn, under load from wrk."""

import contextlib
import functools
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import jobs
from cases import Case, Contender
from hosts import DidNotRunError
from jobs import Result

CONNECTIONS = 64
SECONDS = 5
DISTINCT_REQUESTS = 10_000
CHECKED_REQUESTS = 200
PROGRAMS = jobs.HERE / "programs"


def write_requests(records: Path, out: Path) -> None:
    """A line of JSON for each of the first records, which are in Criteo's layout."""
    with out.open("w") as file:
        for line in records.read_text().splitlines()[:DISTINCT_REQUESTS]:
            cells = line.split("\t")
            row: Result = {f"i{i}": int(cells[i]) if cells[i] else None for i in range(1, 14)}
            row |= {f"c{i}": cells[13 + i] or None for i in range(1, 27)}
            print(json.dumps({"rows": [row]}), file=file)


def _probability(port: int, body: str) -> float:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request("POST", "/predict", body)
        return float(json.load(client.getresponse())["predictions"][0]["probabilities"]["1"])


def _await_answer(server: subprocess.Popen[bytes], port: int, body: str) -> None:
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError, KeyError):
            _probability(port, body)
            return
        time.sleep(0.1)
    raise DidNotRunError("the server did not start")


def _load(port: int, requests: Path, seconds: int) -> Result:
    flags = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", f"-s{PROGRAMS / 'requests.lua'}"]
    url = f"http://127.0.0.1:{port}/predict"
    output = subprocess.check_output(["wrk", *flags, url, "--", requests])
    result = dict(json.loads(output.splitlines()[-1]))
    if result["failures"] > 0:
        raise DidNotRunError(f"{result['failures']} requests failed")
    return result


def measure(command: Sequence[object], port: int, requests: Path) -> Result:
    bodies = requests.read_text().splitlines()[:CHECKED_REQUESTS]
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, start_new_session=True) as server:
        try:
            _await_answer(server, port, bodies[0])
            check = [_probability(port, body) for body in bodies]
            _load(port, requests, 1)
            return _load(port, requests, SECONDS) | {"check": check}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def serving_cases(folder: Path) -> list[Case]:
    """`folder` has the records of `cases.training_cases`. The two cases share their runs."""
    job, requests = folder / "served", folder / "requests.jsonl"

    @functools.cache
    def run(system: str, _turn: int) -> Result:
        if not job.exists():
            flags = [f"--train={folder / 'criteo-train'}", "--model=deepfm", "--epochs=1"]
            subprocess.check_output([jobs.KVTRAIN, "train", "--job-dir", job, *flags])
            write_requests(folder / "criteo-valid", requests)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        if system == "kvtrain":
            command = [jobs.KVTRAIN, "serve", "--job-dir", job, "--port", port]
        else:
            settings = {"model": str(job / "model.safetensors"), "requests": str(requests)}
            settings |= {"port": port, "batches": system == "batching"}
            command = [sys.executable, "-B", PROGRAMS / "torch_server.py", json.dumps(settings)]
        return measure(command, port, requests)

    def case(name: str, work: str, unit: str, figure: str, target: float) -> Case:
        def contender(title: str, system: str, target: float | None = None) -> Contender:
            def turn(number: int) -> Result:
                return {
                    "figure": run(system, number)[figure],
                    "check": run(system, number)["check"],
                }

            return Contender(title, {"": turn}, target)

        peers = [contender("uvicorn", "plain", target), contender("uvicorn, batching", "batching")]
        return Case(name, work, unit, [contender("kvtrain", "kvtrain"), *peers], tolerance=1e-6)

    work = f"serving `deepfm` over HTTP, one row a request, to {CONNECTIONS} connections"
    return [
        case("serving", work, "requests a second", "rate", 5),
        case("serving-p99", "the 99th percentile of those requests' times", "ms", "p99_ms", 1),
    ]
