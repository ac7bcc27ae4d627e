"""Which store a framework's trainer uses."""

import functools

import torch

from kvtrain.start import create, scheduler_is_named
from kvtrain.store import KVStore
from kvtrain.torch.table_module import TableModule


def table_modules(model: torch.nn.Module) -> dict[str, TableModule]:
    """By path, those whose rows are on the servers."""
    return {
        path: module
        for path, module in model.named_modules()
        if isinstance(module, TableModule) and module.kv
    }


def store_for(model: torch.nn.Module, given: KVStore | None) -> KVStore:
    """The given store, or that of the model's tables, or a new one. All workers call it."""
    if given is not None and not isinstance(given, KVStore):
        raise TypeError(f"kv must come from kvtrain.create(), not be {type(given).__name__}")
    for kv in (given, *(module.kv for module in table_modules(model).values())):
        if kv is not None:
            return kv
    return _launched_store() if scheduler_is_named() else create()


def check_same_workers(kv: KVStore, rank: int, processes: int, remedy: str) -> None:
    """A framework that knows of other workers than the store does would share the data wrongly."""
    if (kv.rank, kv.num_workers) != (rank, processes):
        raise ValueError(
            f"the store is worker {kv.rank} of {kv.num_workers}, but the trainer is process "
            f"{rank} of {processes}; {remedy}"
        )


@functools.cache
def _launched_store() -> KVStore:
    """A process can join a launcher's job only once, so its trainers share the store."""
    return create()
