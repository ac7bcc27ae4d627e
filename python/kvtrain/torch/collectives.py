"""Exchanges among all active workers, built from synchronous rounds of the store."""

import functools
import zlib
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.table import Table
from kvtrain.torch import packing

Doubles = npt.NDArray[np.float64]

# Bytes travel as table rows, two in each float. Servers keep each worker's last piece.
_ROW_BYTES = 1024
_PIECE_ROWS = 4096

_SUCCEEDED, _FAILED = 1, 2


class Collectives:
    """Every worker makes the same calls in the same order, unless it has joined."""

    def __init__(self, kv: KVStore) -> None:
        self.kv = kv
        self._declared: set[str] = set()

    def declare(self, name: str, shape: tuple[int, ...]) -> str:
        """A key waits for rank 0, so one that is first used once it may be away needs this."""
        key = f"kvtrain/{name}/{shape}"
        if key not in self._declared:
            self.kv.init(key, np.zeros(shape), reduction=True)
            self._declared.add(key)
        return key

    def declare_bytes(self) -> None:
        self.declare("lengths", (self.kv.num_workers, 2))

    def declare_writes(self) -> None:
        self.declare("load_state_dict", (self.kv.num_workers, 1))

    def sum_async(self, name: str, values: npt.ArrayLike) -> Future[Doubles]:
        array = np.array(values, dtype=np.float64)
        return self.kv.pushpull_async(self.declare(name, array.shape), array)

    def sum(self, name: str, values: npt.ArrayLike) -> Doubles:
        return self.sum_async(name, values).wait()

    def gather_async(self, name: str, values: Sequence[float]) -> Future[Doubles]:
        """A row for each rank. That of a worker that has joined, or is lost, is zeros."""
        rows = np.zeros((self.kv.num_workers, len(values)))
        rows[self.kv.rank] = values
        return self.sum_async(name, rows)

    def gather(self, name: str, values: Sequence[float]) -> Doubles:
        return self.gather_async(name, values).wait()

    def gather_bytes(self, own: bytes) -> list[bytes]:
        """Each rank's bytes. All get none for a worker that is lost before all of its arrive."""
        announced = self.gather("lengths", [len(own), zlib.crc32(own)])
        lengths = [int(length) for length in announced[:, 0]]
        pieces: list[list[bytes]] = [[] for _ in lengths]
        piece_bytes = _PIECE_ROWS * _ROW_BYTES
        for start in range(0, max(lengths), piece_bytes):
            self._post(own[start : start + piece_bytes])
            fetches = {
                rank: self._mailbox.pull_async(_row_ids(rank, min(length - start, piece_bytes)))
                for rank, length in enumerate(lengths)
                if rank != self.kv.rank and length > start
            }
            for rank, fetch in fetches.items():
                pieces[rank].append(fetch.wait().astype("<u2").tobytes()[: lengths[rank] - start])
        pieces[self.kv.rank] = [own]
        arrived = zip(map(b"".join, pieces), announced[:, 1], strict=True)
        return [each if zlib.crc32(each) == checksum else b"" for each, checksum in arrived]

    def broadcast(self, state: Any, source: int) -> Any:
        """`source`'s tensors, numbers and containers of them, or None if it is lost."""
        if self.kv.rank == source:
            self.gather_bytes(packing.to_bytes(state))
            return state
        saved = self.gather_bytes(b"")[source]
        return packing.from_bytes(saved) if saved else None

    def write_once(self, write: Callable[[], None]) -> None:
        """Has the lowest rank that is present change the servers' state, while no worker uses it.

        A restarted worker runs its script from the top, so there it does nothing.
        """
        if self.kv._outside:
            return
        if self.kv.num_workers == 1:
            return write()
        self.kv.barrier(admits=False)
        outcome = 0
        while not outcome:
            writer = int(self.gather("load_state_dict", [1]).argmax())
            try:
                if writer == self.kv.rank:
                    write()
            except ValueError:
                self.gather("load_state_dict", [_FAILED])
                raise
            outcome = self.gather("load_state_dict", [_SUCCEEDED])[writer, 0]
        if outcome == _FAILED:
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

    @functools.cached_property
    def _mailbox(self) -> Table:
        return self.kv.table("kvtrain/mailbox", _ROW_BYTES // 2, init="zeros", reduction=True)

    def _post(self, piece: bytes) -> None:
        ids = _row_ids(self.kv.rank, len(piece))
        words = np.frombuffer(piece.ljust(len(ids) * _ROW_BYTES), "<u2")
        self._mailbox.push(ids, words.reshape(len(ids), _ROW_BYTES // 2).astype(np.float32))


def _row_ids(rank: int, length: int) -> npt.NDArray[np.int64]:
    return rank * _PIECE_ROWS + np.arange(-(-length // _ROW_BYTES), dtype=np.int64)
