"""Starts each system's roles. The first host is the servers', and each other one a worker's."""

import itertools
import json
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hosts import Host, Role, run_job

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
# run.sh starts this in an environment that has the wheel.
KVTRAIN = Path(sys.executable).with_name("kvtrain")
FBGEMM_PYTHON = BUILD / "fbgemm-venv/bin/python"
ONE_HOST = [Host()] * 3

Result = dict[str, Any]
# The namespaces are new, so all are free.
_ports = itertools.count(20000, 2)


def _command(program: str, settings: Result, python: object = sys.executable) -> list[object]:
    return [python, "-B", HERE / "programs" / program, json.dumps(settings)]


def _result(roles: Sequence[Role]) -> Result:
    lines = run_job(roles).splitlines()
    return dict(json.loads(next(line for line in lines if line.startswith("{"))))


def on_kvtrain(
    hosts: Sequence[Host],
    program: str,
    settings: Result,
    transport: str = "auto",
    servers: int = 1,
    server_flags: Sequence[str] = (),
) -> Result:
    """With a secret, as a launcher would start it. So it is encrypted between hosts."""
    head, *workers = hosts
    port = next(_ports)
    job: Result = {
        "KVTRAIN_SCHEDULER": f"{head.address}:{port}",
        "KVTRAIN_NUM_WORKERS": len(workers),
        "KVTRAIN_NUM_SERVERS": servers,
        "KVTRAIN_SECRET": secrets.token_hex(32),
        "KVTRAIN_SAME_HOST": int(head == Host()),
        "KVTRAIN_TRANSPORT": transport,
    }
    roles = [Role(head, [KVTRAIN, "scheduler", "--bind", head.address, "--port", port], job)]
    roles += [Role(head, [KVTRAIN, "server", "--bind", head.address, *server_flags], job)] * servers
    for rank, host in enumerate(workers):
        roles.append(Role(host, _command(program, settings), job | {"KVTRAIN_RANK": rank}))
    return _result(roles)


def on_gloo(
    hosts: Sequence[Host], program: str, settings: Result, python: object = sys.executable
) -> Result:
    _, *workers = hosts
    job: Result = {
        "MASTER_ADDR": workers[0].address,
        "MASTER_PORT": next(_ports),
        "WORLD_SIZE": len(workers),
        "GLOO_SOCKET_IFNAME": workers[0].interface,
    }
    command = _command(program, settings, python)
    return _result([Role(host, command, job | {"RANK": rank}) for rank, host in enumerate(workers)])


def on_mxnet(hosts: Sequence[Host], settings: Result) -> Result:
    head, *workers = hosts
    job: Result = {
        "DMLC_PS_ROOT_URI": head.address,
        "DMLC_PS_ROOT_PORT": next(_ports),
        "DMLC_NUM_WORKER": len(workers),
        "DMLC_NUM_SERVER": 1,
    }
    command = _command("mxnet_rounds.py", settings, BUILD / "mxnet-venv/bin/python")
    places = [("scheduler", head), ("server", head), *(("worker", host) for host in workers)]
    return _result(
        [
            Role(host, command, job | {"DMLC_ROLE": role, "DMLC_NODE_HOST": host.address})
            for role, host in places
        ]
    )


def in_process(program: str, settings: Result, python: object = sys.executable) -> Result:
    return _result([Role(Host(), _command(program, settings, python), {})])


def on_train_command(job_dir: Path, flags: Sequence[object], score: str) -> Result:
    cluster = ["--workers=2", "--servers=1", "--overwrite", "--job-dir", job_dir]
    run_job([Role(Host(), [KVTRAIN, "train", *cluster, *flags], {})])
    summary = json.loads((job_dir / "summary.json").read_text())
    return {"figure": summary["samples_per_second"], "check": [summary[score]]}
