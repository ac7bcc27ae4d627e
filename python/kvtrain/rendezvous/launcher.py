"""What another launcher has told this process: its rank, and where the processes can meet."""

import os
import re
import sys
from dataclasses import dataclass

# The variables of the rank, the number of processes, and the number on this host. A launcher that
# runs inside another comes first. Only a task of srun has SLURM_STEP_*, and no batch script does.
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "")
_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    _SLURM,
)
# Below the ports that Linux gives to outgoing connections.
_SLURM_PORTS = range(20000, 29000)


@dataclass(frozen=True)
class Launcher:
    rank: int
    size: int
    # The host of rank 0, as this process reaches it. A process group need not know it.
    first_host: str | None
    # That of the launcher's store. With None, the store is that of the default process group.
    port: int | None
    # Whether the launcher itself says that all processes are on this host.
    is_one_host: bool

    @property
    def has_agent_store(self) -> bool:
        """Whether torchrun serves the store, which then outlives the workers."""
        return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def find_launcher() -> Launcher | None:
    """Returns None for a process that is alone. Raises if it has peers that it cannot find."""
    first_host = os.environ.get("MASTER_ADDR") or None
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        rank, size = dist.get_rank(), dist.get_world_size()
        return Launcher(rank, size, first_host, None, _is_one_host(rank, size))

    for names in _VARIABLES:
        rank, size = _number(names[0]), _number(names[1])
        # Of the tasks of `srun --pty`, only the first has a terminal to run a script from.
        if rank is None or size is None or (names == _SLURM and "SLURM_PTY_PORT" in os.environ):
            continue
        if size == 1 and "TORCHELASTIC_RUN_ID" not in os.environ:
            break
        port = _number("MASTER_PORT")
        if _is_srun_task(rank, size):
            first_host, port = first_host or _first_slurm_host(), port or _slurm_port()
        if not (first_host and port):
            raise _would_train_alone(names[1])
        if rank >= size:
            raise ValueError(f"{names[0]} is {rank}, but {names[1]} is only {size}")
        return Launcher(rank, size, first_host, port, _is_one_host(rank, size))

    for name in ("WORLD_SIZE", "KVTRAIN_NUM_WORKERS", "DMLC_NUM_WORKER"):
        if (_number(name) or 1) > 1:
            raise _would_train_alone(name)
    return None


def slurm_step() -> str:
    """Names the step that this process is a task of. It is empty outside one."""
    if "SLURM_STEP_NUM_TASKS" not in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        return ""
    return f"{_number('SLURM_JOB_ID')}.{_number('SLURM_STEP_ID')}"


def first_of_host_list(hosts: str) -> str:
    """The first host of one of Slurm's lists, such as `gpu[07-09,12],cpu1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).split(",")[0]


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not (text.isascii() and text.isdigit()):
        raise ValueError(f"{name} must be a whole number, not {text!r}")
    return int(text) if text else None


def _is_srun_task(rank: int, size: int) -> bool:
    return (_number(_SLURM[0]), _number(_SLURM[1])) == (rank, size)


def _is_one_host(rank: int, size: int) -> bool:
    if _is_srun_task(rank, size):
        return _number("SLURM_STEP_NUM_NODES") == 1
    return any(_number(total) == _number(local) == size for _, total, local in _VARIABLES)


def _first_slurm_host() -> str:
    if _number("SLURM_STEP_NUM_NODES") == 1:
        return "127.0.0.1"
    return first_of_host_list(os.environ.get("SLURM_STEP_NODELIST", ""))


def _slurm_port() -> int:
    """The steps of a job get different ports, and so do the jobs of an array."""
    job, step = _number("SLURM_JOB_ID") or 0, _number("SLURM_STEP_ID") or 0
    return _SLURM_PORTS[(job * 101 + step) % len(_SLURM_PORTS)]


def _would_train_alone(name: str) -> ValueError:
    return ValueError(
        f"{name} is {_number(name)}, but no scheduler is named, and RANK, MASTER_ADDR and "
        "MASTER_PORT are not all set, so each worker would train alone. Run under torchrun or "
        '`kvtrain launch`; or, for a job of one worker, call kvtrain.create("local")'
    )
