"""How a script comes by its store."""

import os
import sys
import warnings

from kvtrain import _core
from kvtrain.arguments import real_number, whole_number
from kvtrain.rendezvous.job import JobStart
from kvtrain.rendezvous.launcher import find_launcher
from kvtrain.rendezvous.roles import PROGRAM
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

    It needs no arguments. Under `kvtrain launch` it joins that command's job. Under `torchrun`,
    `srun` or `accelerate launch`, or in a `torch.distributed` process group, all processes call it,
    and it starts a scheduler and a server for each host. A script that runs alone gets a job of one
    worker. Where `DMLC_ROLE` is "server" or "scheduler", the process runs that role and never
    returns.

    Args:
        type: "dist_sync", "dist_async" or "dist_ssp" (stale-synchronous); or "local", a synchronous
            job of one worker whose scheduler and server are threads of this process. The default
            is "dist_sync" under any launcher, and else "local".
        scheduler: The scheduler's `host:port`. The default is `KVTRAIN_SCHEDULER`.
        rank: This worker's rank. The default is `KVTRAIN_RANK`, or the launcher's.
        num_workers: The default is `KVTRAIN_NUM_WORKERS`, or the launcher's.
        staleness: Under "dist_ssp", how many pushes a worker may be ahead of the slowest one. The
            default is 2.
        timeout: How many seconds a call may wait while the job makes no progress. The default is
            `KVTRAIN_TIMEOUT`, or 300.
        seed: Decides the initial values of embedding rows. All workers must give the same one.

    Raises:
        ValueError: The environment tells of several processes, but not of where they can meet, so
            each would train alone.
    """
    if type != "local" and (role := os.environ.get("DMLC_ROLE")) in ("server", "scheduler"):
        _become(role)
    has_scheduler = bool(scheduler) or scheduler_is_named()
    launcher = None if has_scheduler or type == "local" else find_launcher()
    if type is None:
        type = "dist_sync" if has_scheduler or launcher else "local"
    if type not in _TYPES:
        raise ValueError(f"unknown store type {type!r}; use one of {', '.join(_TYPES)}")
    if type == "local" and (scheduler or rank or num_workers not in (None, 1)):
        raise ValueError(
            "a local store is one worker; for more, name a scheduler and use dist_sync"
        )

    if type == "local" and (has_scheduler or os.environ.get("WORLD_SIZE", "") not in ("", "1")):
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
    if launcher is None:
        return KVStore(_core.Store(type, options), type)
    with JobStart(launcher, options, timeout) as start:
        kv = KVStore(_core.Store(type, options), type)
    kv._begun_runs = start.begun_runs
    return kv


def _become(role: str) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(PROGRAM, [str(PROGRAM), role])


def scheduler_is_named() -> bool:
    return any(os.environ.get(name) for name in ("KVTRAIN_SCHEDULER", "DMLC_PS_ROOT_URI"))
