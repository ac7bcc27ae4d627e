"""The parts of a model that take turns to travel between local steps. Each is one flat key."""

import hashlib
import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kvtrain import key_state, optim
from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.torch.checksums import checksums
from kvtrain.torch.slots import Slot

MAX_FRAGMENTS = 16
# A key's headers would outweigh a much smaller fragment, once that is compressed.
_MIN_VALUES = 2**15


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of a parameter."""

    slot: Slot
    first: int
    count: int

    def values(self) -> torch.Tensor:
        whole: torch.Tensor = torch.atleast_1d(self.slot.parameter.detach())
        return whole.narrow(0, self.first, self.count)


def cut(slots: Sequence[Slot]) -> Iterator[list[Piece]]:
    """Cuts the parameters, in their order, into fragments of about equal size."""
    total = sum(slot.parameter.numel() for slot in slots)
    size = math.ceil(total / min(MAX_FRAGMENTS, max(1, total // _MIN_VALUES)))
    pieces: list[Piece] = []
    room = size
    for slot in slots:
        first, rows = 0, len(torch.atleast_1d(slot.parameter.detach()))
        while first < rows:
            width = slot.parameter.numel() // rows
            count = min(rows - first, math.ceil(room / width))
            pieces.append(Piece(slot, first, count))
            first, room = first + count, room - count * width
            if room <= 0:
                yield pieces
                pieces, room = [], size
    if pieces:
        yield pieces


class Fragment:
    """One worker's side of a fragment's rounds."""

    def __init__(self, kv: KVStore, pieces: Sequence[Piece], has_residual: bool) -> None:
        self._kv = kv
        self._pieces = pieces
        self._has_residual = has_residual
        self.slots = [piece.slot for piece in pieces]
        # Workers and checkpoints share a key only if they have cut the model alike.
        layout = [(each.slot.key, each.first, *each.values().shape) for each in pieces]
        self.key = f"{self.slots[0].key}.fragment-{_short_hash(repr(layout))}"
        # The sum of the weights of the steps whose change is yet to be pushed.
        self.weight = 0.0
        # The step at which the reply to the last push is merged, unless that is done.
        self.due: int | None = None
        self._reply: Future[torch.Tensor] | None = None
        # The worker's own values, less that change. It is None while the fragment is frozen.
        self._anchor: torch.Tensor | None = None

    @property
    def is_tracked(self) -> bool:
        return self._anchor is not None

    # A copy that a join in inference mode had made could not be changed by later steps.
    @torch.inference_mode(False)
    def read(self) -> torch.Tensor:
        """A copy of the worker's own values."""
        flat = torch.cat([piece.values().reshape(-1) for piece in self._pieces])
        return flat.to(torch.promote_types(flat.dtype, torch.float32))

    def checksum(self) -> int:
        """Of the worker's own values, except those that a lookup with `max_norm` changes."""
        return sum(checksums(each.values() for each in self._pieces if not each.slot.max_norm))

    def track(self) -> None:
        """Counts the worker's change from here."""
        self._anchor = self.read()

    def take_first_values(self) -> None:
        """Gives the worker the servers' values, and keeps no copy of them."""
        self._write(self._kv.pull(self.key, self.read(), exact=True), self.slots)

    def take_view(self, trained: Container[Slot]) -> None:
        """Gives the `trained` parameters the servers' values. A change that is unsent is lost."""
        self._drop_round()
        self._write(self._kv.pull(self.key, self.read()), trained)
        self.track()

    def assign(self, outer: optim.Optimizer) -> None:
        """Makes the worker's own values the servers', and restarts the outer optimizer."""
        self._drop_round()
        key_state.assign(self._kv, self.key, self.read())
        key_state.set_optimizer_state(self._kv, self.key, outer, None)
        self._kv.drop_residuals(self.key)
        if self.is_tracked:
            self.track()

    def push(self, due: int | None) -> None:
        """Pushes the change since the last push. Without `due`, it asks for no reply."""
        weight, self.weight = self.weight, 0.0
        change = None
        if weight and self._anchor is not None:
            now = self.read()
            change, self._anchor = self._anchor.sub_(now), now
        if due is None or self._anchor is None:
            self._kv.push(self.key, change, weight=weight)
        else:
            out = torch.empty_like(self._anchor) if change is None else change
            self._reply = self._kv.pushpull_async(self.key, change, out, weight=weight)
            self.due = due

    def receive(self) -> torch.Tensor | None:
        """Waits for the reply that is yet to be merged, if there is one."""
        return self._reply.wait() if self._reply else None

    def merge(self, trained: Container[Slot]) -> None:
        """Moves the worker to the servers' values, plus all of its own change that they lack.

        That is what compression has left out, and what came after the push. Without the first, the
        worker would learn again what error feedback is still to deliver, and so overshoot.
        """
        target = self.receive()
        assert target is not None
        assert self._anchor is not None
        if self._has_residual and len(residual := key_state.own_residual(self._kv, self.key)):
            target -= torch.from_numpy(residual).to(target.device)
        for piece, place in self._places():
            if piece.slot in trained:
                values = piece.values()
                values += (target[place] - self._anchor[place]).view(values.shape)
                self._anchor[place] = target[place]
        self.due = self._reply = None

    def state(self) -> dict[str, Any]:
        reply = self.receive()
        return {"weight": self.weight, "due": self.due, "anchor": self._anchor, "reply": reply}

    def restore(self, state: dict[str, Any]) -> None:
        self._drop_round()
        device = self.slots[0].parameter.device
        self.weight, self.due = state["weight"], state["due"]
        self._anchor = None if state["anchor"] is None else state["anchor"].to(device)
        if (reply := state["reply"]) is not None:
            self._reply = Future([], lambda: reply.to(device))

    def _drop_round(self) -> None:
        self.receive()
        self.weight, self.due, self._reply = 0.0, None, None

    def _places(self) -> Iterator[tuple[Piece, slice]]:
        end = 0
        for piece in self._pieces:
            start, end = end, end + piece.values().numel()
            yield piece, slice(start, end)

    def _write(self, flat: torch.Tensor, slots: Container[Slot]) -> None:
        for piece, place in self._places():
            if piece.slot in slots:
                piece.values().copy_(flat[place].view(piece.values().shape))


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
