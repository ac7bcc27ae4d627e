"""The key-value store of torch.distributed, through which a launcher's processes meet."""

import datetime
import logging
import os
import socket
import time
from collections.abc import Callable
from typing import Any, TypeVar

from kvtrain.errors import JobError, StalledError
from kvtrain.rendezvous.launcher import Launcher, slurm_step

_T = TypeVar("_T")

_WARN_AFTER_SECONDS = 20

# Stores stay open, since a worker that serves one cannot know when all have done with it.
_connected: dict[Launcher, Any] = {}


class LauncherStore:
    """Anyone who reaches its port can read and write it. Under torchrun it outlives restarts."""

    def __init__(self, launcher: Launcher, timeout: float) -> None:
        try:
            import torch.distributed as dist
        except ImportError as error:
            raise ImportError(
                f"these {launcher.size} processes need PyTorch to find each other; install "
                "kvtrain[torch], or run under `kvtrain launch`"
            ) from error
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        # Two steps may choose the same port, and must then not read each other's keys.
        self._prefix = f"kvtrain/{slurm_step()}/"
        if launcher.port is None:
            self._store: Any = dist.distributed_c10d._get_default_store()
        else:
            if launcher not in _connected:
                _connected[launcher] = _connect(launcher, timeout)
            self._store = _connected[launcher]

    def set(self, key: str, value: bytes) -> None:
        self._store.set(self._prefix + key, value)

    def get(self, key: str) -> bytes | None:
        """It does not wait."""
        key = self._prefix + key
        return bytes(self._store.get(key)) if self._store.check([key]) else None

    def wait_for(self, result: Callable[[], _T | None], awaited: str) -> _T:
        """Polls until there is a result, so that Ctrl-C is noticed."""
        start, has_warned = time.monotonic(), False
        while (found := result()) is None:
            now = time.monotonic()
            if now > self._deadline:
                raise StalledError(
                    f"{awaited} has not called kvtrain.create() in {self._timeout:g} s. Every "
                    'process of the launcher must; for a job of one worker, pass "local"'
                )
            if now - start > _WARN_AFTER_SECONDS and not has_warned:
                has_warned = True
                logging.getLogger("kvtrain").warning(
                    "kvtrain: warning: waiting for %s to call kvtrain.create()", awaited
                )
            time.sleep(min(0.25, 0.005 + (now - start) / 10))
        return found


def _connect(launcher: Launcher, timeout: float) -> Any:
    from torch.distributed import DistError, TCPStore  # type: ignore[attr-defined]

    assert launcher.first_host
    assert launcher.port
    serves = launcher.rank == 0 and not launcher.has_agent_store
    # Without MASTER_PORT no process group will share the server, so it can stay on loopback.
    is_private = serves and launcher.first_host == "127.0.0.1" and "MASTER_PORT" not in os.environ
    address = launcher.first_host, launcher.port
    try:
        return TCPStore(
            *address,
            is_master=serves,
            timeout=datetime.timedelta(seconds=timeout),
            wait_for_workers=False,
            multi_tenant=True,
            master_listen_fd=socket.create_server(address).detach() if is_private else None,
        )
    except (OSError, DistError) as error:
        raise JobError(
            f"rank {launcher.rank} of {launcher.size} cannot {'serve' if serves else 'reach'} the "
            f"launcher's store at {address[0]}:{address[1]}; check MASTER_ADDR and MASTER_PORT or, "
            'for a job of one worker, call kvtrain.create("local")'
        ) from error
