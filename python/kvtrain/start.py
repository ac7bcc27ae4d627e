"""How a script comes by its store."""

import os
import sys
import warnings
from pathlib import Path

from kvtrain import _core
from kvtrain.arguments import real_number, whole_number
from kvtrain.store import KVStore

_TYPES = ("local", "dist_sync", "dist_device_sync", "dist_async", "dist_ssp")


def create(
    type: str | None = None,
    *,
    scheduler: str | None = None,
    rank: int | None = None,
    num_workers: int | None = None,
    staleness: int | None = None,
    timeout: float | None = None,
    seed: int = 0,
) -> KVStore:
    """Connects to a job as a worker, and returns its `KVStore` once all processes have started.

    Under `kvtrain launch` it needs no arguments. A script that runs alone gets a job of one worker.
    Where `DMLC_ROLE` is "server" or "scheduler", the process runs that role and never returns.

    Args:
        type: "dist_sync", "dist_async" or "dist_ssp" (stale-synchronous); or "local", a synchronous
            job of one worker whose scheduler and server are threads of this process. The default
            is "dist_sync" where a scheduler is named, as under `kvtrain launch`, and else "local".
        scheduler: The scheduler's `host:port`. The default is `KVTRAIN_SCHEDULER`.
        rank: This worker's rank. The default is `KVTRAIN_RANK`, or torchrun's `RANK`.
        num_workers: The default is `KVTRAIN_NUM_WORKERS`, or torchrun's `WORLD_SIZE`.
        staleness: Under "dist_ssp", how many pushes a worker may be ahead of the slowest one. The
            default is 2.
        timeout: How many seconds a call may wait while the job makes no progress. The default is
            `KVTRAIN_TIMEOUT`, or 300.
        seed: Decides the initial values of embedding rows. All workers must give the same one.

    Raises:
        ValueError: `WORLD_SIZE` is above 1 and no scheduler is named, so each worker would train
            alone.
    """
    if type != "local" and (role := os.environ.get("DMLC_ROLE")) in ("server", "scheduler"):
        _become(role)
    if type is None:
        type = _default_type(scheduler)
    if type not in _TYPES:
        raise ValueError(f"unknown store type {type!r}; use one of {', '.join(_TYPES)}")
    if type == "local" and (scheduler or rank or num_workers not in (None, 1)):
        raise ValueError(
            "a local store is one worker; for more, name a scheduler and use dist_sync"
        )

    if type == "local" and _scheduler_is_named():
        warnings.warn(
            "a local store takes no part in the launcher's job; kvtrain.create() would join it",
            stacklevel=2,
        )

    options = _core.Options()
    options.seed = whole_number("seed", seed, most=2**64 - 1)
    if scheduler is not None:
        if not isinstance(scheduler, str):
            raise TypeError(f"scheduler must be a 'host:port' string, not {scheduler!r}")
        options.scheduler = scheduler
    if rank is not None:
        options.rank = whole_number("rank", rank)
    if num_workers is not None:
        options.num_workers = whole_number("num_workers", num_workers, least=1)
    if staleness is not None:
        if type != "dist_ssp":
            raise ValueError(f"staleness is for dist_ssp, not {type}")
        options.staleness = whole_number("staleness", staleness)
    if timeout is not None:
        options.set_timeout(real_number("timeout", timeout))
    type = "dist_sync" if type == "dist_device_sync" else type
    return KVStore(_core.Store(type, options), type)


def _become(role: str) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    program = Path(_core.__file__).parent / "bin" / "kvtrain"
    os.execv(program, [str(program), role])


def _scheduler_is_named() -> bool:
    return any(os.environ.get(name) for name in ("KVTRAIN_SCHEDULER", "DMLC_PS_ROOT_URI"))


def _default_type(scheduler: str | None) -> str:
    if scheduler or _scheduler_is_named():
        return "dist_sync"
    for name in ("WORLD_SIZE", "KVTRAIN_NUM_WORKERS", "DMLC_NUM_WORKER"):
        if (count := os.environ.get(name, "").strip()) not in ("", "1"):
            raise ValueError(
                f"{name} is {count}, but no scheduler is named, so each worker would train alone: "
                "run under `kvtrain launch`, or set KVTRAIN_SCHEDULER"
            )
    return "local"
