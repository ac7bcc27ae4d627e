"""All-reduce, all-gather and broadcast among the active workers, for the PyTorch wrappers."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.torch import packing

Doubles = npt.NDArray[np.float64]


class Collectives:
    """Every worker makes the same calls in the same order, unless it has joined."""

    def __init__(self, kv: KVStore) -> None:
        self.kv = kv
        self._declared: set[str] = set()

    def declare(self, name: str, shape: tuple[int, ...]) -> str:
        """Declares a sum's key now. That needs rank 0, which may be lost before the first sum."""
        key = f"kvtrain/{name}/{shape}"
        if key not in self._declared:
            self.kv.init(key, np.zeros(shape), reduction=True)
            self._declared.add(key)
        return key

    def sum_async(self, name: str, values: npt.ArrayLike) -> Future[Doubles]:
        array = np.array(values, dtype=np.float64)
        return self.kv.pushpull_async(self.declare(name, array.shape), array)

    def sum(self, name: str, values: npt.ArrayLike) -> Doubles:
        return self.sum_async(name, values).wait()

    def rows_async(self, name: str, values: Sequence[float]) -> Future[Doubles]:
        """Each rank's numbers as a row, without waiting. An absent worker's row is zeros."""
        rows = np.zeros((self.kv.num_workers, len(values)))
        rows[self.kv.rank] = values
        return self.sum_async(name, rows)

    def gather(self, name: str, own: Any) -> dict[int, Any]:
        """The bytes or JSON values of the workers that took part, by rank."""
        absent = object()
        entries = self.kv.all_gather(own, tag=f"kvtrain/{name}", missing=absent)
        return {rank: entry for rank, entry in enumerate(entries) if entry is not absent}

    def concatenate(self, name: str, own: bytes) -> bytes:
        """The bytes of the workers that took part, in rank order."""
        return b"".join(self.gather(name, own).values())

    def broadcast(self, state: Any, source: int) -> Any:
        """`source`'s tensors, numbers and containers of them, or None if it is lost."""
        if self.kv.rank == source:
            self.gather("broadcast", packing.to_bytes(state))
            return state
        saved = self.gather("broadcast", b"").get(source)
        return packing.from_bytes(saved) if saved else None

    def write_once(self, write: Callable[[], None]) -> None:
        """Has the lowest rank that is present change the servers' state, while no worker uses it.

        A restarted worker runs its script from the top, so there it does nothing.
        """
        if self.kv._awaits_admission:
            return
        if self.kv.num_workers == 1:
            return write()
        self.kv.barrier(admits=False)
        succeeded = None
        while succeeded is None:
            writer = min(self.gather("load_state_dict", None))
            try:
                if writer == self.kv.rank:
                    write()
            except ValueError:
                self.gather("load_state_dict", False)
                raise
            succeeded = self.gather("load_state_dict", True).get(writer)
        if not succeeded:
            raise ValueError(f"worker {writer} could not give the servers the state; see its error")

    @torch.no_grad()
    def copy_from(
        self, source: int, tensors: dict[str, torch.Tensor], caches: Container[str]
    ) -> bool:
        """Gives `tensors` the values that they have on `source`, unless that is lost.

        `caches` may differ in shape.
        """
        theirs = self.broadcast({name: tensor.detach() for name, tensor in tensors.items()}, source)
        if theirs is None:
            return False
        for name in sorted(tensors.keys() | theirs.keys()) if self.kv.rank != source else []:
            here, there = (
                tuple(each[name].shape) if name in each else "absent" for each in (tensors, theirs)
            )
            if here == there:
                tensors[name].copy_(theirs[name])
            elif name not in caches:
                raise ValueError(
                    f"the workers' models differ: {name!r} is {here} on worker {self.kv.rank} "
                    f"and {there} on worker {source}"
                )
        return True
