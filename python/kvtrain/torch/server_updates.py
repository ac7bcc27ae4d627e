"""Steps that the servers take: gradients go out, and parameters come back."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from kvtrain import optim
from kvtrain.compression import Compression
from kvtrain.store import KVStore
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.fingerprint import Fingerprint, fingerprint
from kvtrain.torch.sender import Sender, Share
from kvtrain.torch.server_settings import server_settings
from kvtrain.torch.slots import Slot
from kvtrain.torch.sparse_rows import SparseRows

_REMEDY = 'pass update_on="worker" to run it on the workers'

# By key, the slot of the newest optimizer, whose state the servers hold.
_holders = weakref.WeakKeyDictionary[KVStore, dict[str, weakref.ref[Slot]]]()


class ServerUpdates:
    def __init__(
        self,
        collectives: Collectives,
        optimizer: torch.optim.Optimizer,
        sender: Sender,
        compression: Compression,
    ) -> None:
        check_stateless(optimizer.state)
        self._collectives = collectives
        self._kv = collectives.kv
        self._optimizer = optimizer
        self._sender = sender
        self._compression = compression
        self._holder_of = _holders.setdefault(self._kv, {})
        self._settings: dict[Slot, optim.Optimizer] = {}
        # Of each parameter, when it last came from the servers.
        self._fingerprints: dict[Slot, Fingerprint] = {}
        self._rows: dict[Slot, SparseRows] = {}
        self._stepped: set[Slot] = set()
        self._group_settings()

    def declare(self, slots: Sequence[Slot]) -> None:
        """Gives those that are new rank 0's values, and new optimizer state."""
        new = [slot for slot in slots if slot not in self._fingerprints]
        replace = any(slot.key in self._holder_of for slot in new) and not self._kv._outside
        if replace:
            for module in (module for slot in new for module in slot.lookups):
                module.state_dict()  # Brings rows that an earlier optimizer has left stale.
            self._kv.barrier(admits=False)
        for slot in new:
            self._kv.init(slot.key, slot.parameter, row_sparse=slot.sparse, replace=replace)
            if self._compression is not None:
                self._kv.set_gradient_compression(self._compression, keys=slot.key)
            if slot.sparse:
                self._rows[slot] = SparseRows(self._kv, slot)
            self._holder_of[slot.key] = weakref.ref(slot)
        if replace:
            self._kv.barrier(admits=False)
        self._collectives.declare("stepped", (len(slots),))
        self._refresh(new)
        for slot in slots:
            self._sender.watch(slot, slot.key)

    def check(self, slots: Sequence[Slot]) -> None:
        """Raises if the servers' values would undo what has been done to the parameters."""
        for slot in slots:
            if self._holder_of[slot.key]() is not slot:
                raise RuntimeError(
                    f"a newer optimizer has taken {slot.key!r}, and the servers hold the state of "
                    'one; for both to step it, pass update_on="worker"'
                )
            if self._fingerprints[slot] != _fingerprint(slot):
                raise RuntimeError(
                    f"{slot.key!r} was changed on this worker, as by loading, clamping or "
                    "max_norm, and the servers' value would undo that; make a new optimizer after "
                    'the change, or pass update_on="worker"'
                )

    def step(self, slots: Sequence[Slot], share: Share) -> None:
        self._send_settings(slots)
        active = [slot for slot in slots if slot.active]
        futures = [
            self._rows[slot].exchange(share.weight)
            if slot.sparse
            else self._sender.exchange(slot, slot.key, slot.parameter, share)
            for slot in active
        ]
        self._kv.push([slot.key for slot in slots if not slot.active], None, weight=share.weight)
        for future in futures:
            future.wait()
        self._stepped.update(active)
        self._note_arrival(active, stale=True)

    def after_join(self, slots: Sequence[Slot]) -> None:
        """Pulls what any worker has stepped. Frozen parameters may be the caller's to change."""
        steppers = self._collectives.sum("stepped", [slot in self._stepped for slot in slots])
        stepped = [slot for slot, count in zip(slots, steppers, strict=True) if count]
        self._stepped.clear()
        self.check(stepped)
        self._refresh(stepped)

    def mean_keys(self) -> list[str]:
        return []

    def progress(self) -> dict[str, Any]:
        return {"stepped": sorted(slot.key for slot in self._stepped)}

    def forget_state(self) -> None:
        """The servers have all of it."""

    def restore(self, slots: Sequence[Slot], progress: dict[str, Any]) -> None:
        """A step leaves a parameter as compression lets workers see it, and a join exact."""
        known = [slot for slot in slots if slot in self._fingerprints]
        stepped = set(progress.get("stepped", []))
        self._stepped = {slot for slot in known if slot.key in stepped}
        self._refresh([slot for slot in known if slot not in self._stepped])
        self._refresh([slot for slot in known if slot in self._stepped], exact=False)

    def _refresh(self, slots: Sequence[Slot], exact: bool = True) -> None:
        self._kv.pull([slot.key for slot in slots], [slot.parameter for slot in slots], exact=exact)
        self._note_arrival(slots, stale=False)

    def _note_arrival(self, slots: Sequence[Slot], stale: bool) -> None:
        for slot in slots:
            # So that autograd refuses a graph that saved the old values, as after any step.
            torch.autograd.graph.increment_version(slot.parameter)
            self._fingerprints[slot] = _fingerprint(slot)
            if slot.sparse:
                self._rows[slot].mark(stale)

    def _group_settings(self) -> list[optim.Optimizer]:
        return [
            server_settings(self._optimizer, group, _REMEDY)
            for group in self._optimizer.param_groups
        ]

    def _send_settings(self, slots: Sequence[Slot]) -> None:
        for index, settings in enumerate(self._group_settings()):
            behind = [
                slot
                for slot in slots
                if slot.group_index == index and self._settings.get(slot) != settings
            ]
            self._kv.set_optimizer(settings, keys=[slot.key for slot in behind])
            self._settings.update(dict.fromkeys(behind, settings))


def _fingerprint(slot: Slot) -> Fingerprint:
    # A step must not read all of a sparse parameter.
    return (slot.parameter._version, 0) if slot.sparse else fingerprint(slot.parameter)


def check_stateless(state: dict[Any, Any]) -> None:
    """The servers cannot be given a torch optimizer's state, and it must not be lost unnoticed."""
    # Adagrad makes its state before the first step.
    if any(entry and entry.get("step", 1) != 0 for entry in state.values()):
        raise ValueError(
            f"the optimizer has state from earlier steps, which the servers cannot take; {_REMEDY}"
        )
