"""Runs many cases in one job, since importing a framework takes seconds."""

import gc
import json
import os
import socket
import sys
import traceback
from pathlib import Path

from jobs import run

ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    "GLOO_SOCKET_IFNAME": "lo",
    "KVTRAIN_TIMEOUT": "100",
    "HF_HUB_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def torchrun(*arguments, flags=(), **options):
    """Runs a script as two workers, on loopback."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *flags]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return run(*command, *address, *arguments, env=ENVIRONMENT, **options)


def run_cases(cases):
    """In a worker: calls each function, and writes its result or its error to a file."""
    # The frameworks collect garbage in every run, which would scan all that they have imported.
    gc.freeze()
    for case in cases:
        try:
            outcome = {"result": case()}
        except Exception:
            outcome = {"error": traceback.format_exc()}
        Path(f"{case.__name__}-{os.environ['RANK']}.json").write_text(json.dumps(outcome))


def results_of(script, folder):
    """Runs the script's cases under torchrun. Returns what gives a case's results, by rank."""
    job = torchrun(Path(__file__).parent / script, cwd=folder, check=False)

    def results(case):
        files = [folder / f"{case}-{rank}.json" for rank in range(2)]
        assert all(map(Path.exists, files)), job.stderr
        outcomes = [json.loads(file.read_text()) for file in files]
        for outcome in outcomes:
            assert "error" not in outcome, outcome["error"]
        return [outcome["result"] for outcome in outcomes]

    return results
