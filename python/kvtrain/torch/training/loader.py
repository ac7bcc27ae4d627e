"""What the readers of datasets and of streams have in common."""

import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

Batch = tuple[int, Any]
"""The number of examples, and what `collate_fn` has made of them."""

_OWN_ORDER = "the Trainer orders the examples, by its seed= or with shuffle=False"
# By option: the value that changes nothing, and why any other is refused.
_REFUSED = {
    "sampler": (None, _OWN_ORDER),
    "batch_sampler": (None, _OWN_ORDER),
    "generator": (None, _OWN_ORDER),
    "in_order": (True, "the Trainer counts batches by their position"),
}


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `fit` that say how to read data."""

    batch_size: int
    sharded: bool | None
    check_data: bool
    # For the `DataLoader`s.
    loader: dict[str, Any]

    def __post_init__(self) -> None:
        for name, (harmless, reason) in _REFUSED.items():
            if self.loader.get(name, harmless) is not harmless:
                raise ValueError(f"fit takes no {name}: {reason}")


class Shard(NamedTuple):
    """One of the `shards` into which an epoch is divided, from `first_example` of its order on.

    A stream is always read from its start, and in the batches of its `ReadOptions`.
    """

    number: int
    shards: int
    batch_size: int
    first_example: int = 0


class Reader(Protocol):
    # In an epoch. Both are 0 for a stream.
    examples: int
    batches: int
    # Each worker has examples of its own.
    sharded: bool

    def open(self, epoch: int, shard: Shard, first: int) -> Iterator[Batch]:
        """The batches of one of an epoch's shards, from `first` on. Ends any earlier reading."""

    def identity(self) -> dict[str, Any]:
        """What the data is recognised by, under names for people."""

    def end_epoch(self) -> None:
        """All workers call it once they have read their part of an epoch."""


def start_process(worker_init_fn: Callable[[int], None] | None, number: int) -> None:
    """Runs first in each process of a `DataLoader`."""
    # A terminal signals these processes too, and they must last until the run has saved.
    for each in (signal.SIGINT, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    if worker_init_fn:
        worker_init_fn(number)
