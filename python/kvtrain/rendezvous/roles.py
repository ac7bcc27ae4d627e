"""A scheduler and a server as children of a worker, which waits for them before it exits."""

import multiprocessing
import multiprocessing.util
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

from kvtrain import _core
from kvtrain.errors import JobError
from kvtrain.shutdown import is_failure

PROGRAM = Path(_core.__file__).parent / "bin" / "kvtrain"

# These would describe another job.
_NOT_INHERITED = ("DMLC_", "KVTRAIN_SECRET_FILE", "KVTRAIN_INSECURE")


class Roles:
    """They end with the job, or within 0.1 s of this process if it is killed."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._children: list[subprocess.Popen[str]] = []

    def start_scheduler(self, host: str, secret: str, job: str, workers: int, servers: int) -> str:
        """Returns its address."""
        flags = [f"--workers={workers}", f"--servers={servers}", f"--bind={host}"]
        return self._start("scheduler", flags, KVTRAIN_SECRET=secret, KVTRAIN_JOB_ID=job)

    def start_server(self, rank: int, scheduler: str, secret: str, is_same_host: bool) -> None:
        flags = [f"--scheduler={scheduler}", f"--rank={rank}", "--bind=auto"]
        flags += shlex.split(os.environ.get("KVTRAIN_SERVER_FLAGS", ""))
        self._start("server", flags, KVTRAIN_SECRET=secret, KVTRAIN_SAME_HOST=f"{is_same_host:d}")

    def kill(self) -> None:
        for child in self._children:
            child.kill()

    def await_at_exit(self) -> None:
        """The other workers still need them when this one has closed its store."""
        ids = [child.pid for child in self._children]
        if not ids:
            return
        _core.await_children_at_exit(ids)
        if multiprocessing.parent_process() is not None:
            # A forked child runs no exit handlers. The store closes at a priority of 0.
            multiprocessing.util.Finalize(None, _await_in_child, [ids], exitpriority=-1)

    def _start(self, role: str, flags: list[str], **variables: str) -> str:
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)
        }
        child = subprocess.Popen(
            [PROGRAM, role, f"--parent={os.getpid()}", f"--timeout={self._timeout}", *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=inherited | variables,
            text=True,
            # torchrun signals a worker's whole process group, and the worker may want to save.
            start_new_session=True,
        )
        self._children.append(child)
        assert child.stdout
        with child.stdout as output:
            listening = output.readline()
        threading.Thread(target=child.wait, name=f"kvtrain {role}", daemon=True).start()
        if not listening:
            raise JobError(f"the job's {role} failed to start; its error is above")
        return listening.split()[-1]


def _await_in_child(ids: list[int]) -> None:
    _core.await_children(ids, is_failure(sys.exc_info()[1]))
