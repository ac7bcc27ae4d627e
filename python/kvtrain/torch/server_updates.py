"""Steps that the servers take: gradients go out, and parameters come back."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kvtrain import key_state, optim
from kvtrain.compression import Compression
from kvtrain.store import KVStore
from kvtrain.torch.checksums import Checksum, known
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.contribution import Contribution, Exchange
from kvtrain.torch.mean_keys import is_synchronous
from kvtrain.torch.parameter_watch import (
    ParameterWatch,
    differing_changes,
    digest_of,
    start_checksums_of,
)
from kvtrain.torch.sender import GradientWeight, Sender
from kvtrain.torch.server_settings import server_settings
from kvtrain.torch.slots import Slot

_REMEDY = 'pass update_on="worker" to run it on the workers'


class _Holder(NamedTuple):
    """The newest optimizer of a key, whose state the servers hold."""

    slot: weakref.ref[Slot]
    has_compression: bool


_holders = weakref.WeakKeyDictionary[KVStore, dict[str, _Holder]]()


class ServerUpdates:
    def __init__(
        self,
        collectives: Collectives,
        optimizer: torch.optim.Optimizer,
        sender: Sender,
        compression: Compression,
    ) -> None:
        self._collectives = collectives
        self._kv = collectives.kv
        self._optimizer = optimizer
        self._sender = sender
        self._compression = compression
        self._holder_of = _holders.setdefault(self._kv, {})
        self._settings: dict[Slot, optim.Optimizer] = {}
        self._watches: dict[Slot, ParameterWatch] = {}
        self._stepped: set[Slot] = set()
        # Whether other workers' steps may be applied at any moment.
        self._is_asynchronous = self._kv.num_workers > 1 and not is_synchronous(self._kv)
        self.group_settings()

    def declare(self, slots: Sequence[Slot]) -> None:
        """Declares the keys of new parameters, with rank 0's values and no optimizer state."""
        kv = self._kv
        new = [slot for slot in slots if slot not in self._watches]
        replace = any(slot.key in self._holder_of for slot in new) and not kv._awaits_admission
        if replace:
            kv.barrier(admits=False)
        for slot in new:
            kv.init(slot.key, slot.parameter, row_sparse=slot.sparse, replace=replace)
            earlier = self._holder_of.get(slot.key)
            if self._compression is not None or (earlier and earlier.has_compression):
                kv.set_gradient_compression(self._compression or kv._compression, keys=slot.key)
            self._holder_of[slot.key] = _Holder(weakref.ref(slot), self._compression is not None)
            self._watches[slot] = ParameterWatch(slot, reads_values=True)
        if replace:
            kv.barrier(admits=False)
        self._collectives.declare("stepped", (len(slots),))
        if kv.num_workers > 1:
            self._collectives.declare("changes", (kv.num_workers, 2))
        self._refresh(new)
        # A gradient then leaves before its step, and 2bit-auto encodes it to suit the optimizer.
        if new and self._sender.overlaps and not kv._awaits_admission:
            self._send_settings([slot for slot in new if slot.active])
        for slot in slots:
            self._sender.watch(slot, slot.key)

    def has_declared(self, slot: Slot) -> bool:
        return slot in self._watches

    def check_holder(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            if not self._holds(slot):
                raise RuntimeError(
                    f"a newer optimizer has taken {slot.key!r}, and the servers hold the state of "
                    'one; for both to step it, pass update_on="worker"'
                )

    def start_check(self, slots: Sequence[Slot], at_step: bool) -> dict[Slot, Checksum | None]:
        """Starts to look for changes to these parameters. `finish_check` takes the result."""
        held = [slot for slot in slots if slot in self._watches and self._holds(slot)]
        if self._kv._awaits_admission:
            held = []
        present = start_checksums_of([slot for slot in held if self._watches[slot].is_due(at_step)])
        return {slot: present.get(slot) for slot in held}

    def send_changes(self, slots: Sequence[Slot]) -> None:
        """Gives the servers what the script has done to parameters, as by loading or clamping."""
        self.finish_check(self.start_check(slots, at_step=False), at_step=False)

    def finish_check(self, check: dict[Slot, Checksum | None], at_step: bool) -> list[Slot]:
        """Sends the changes. Returns the slots that have changed otherwise than by max_norm."""
        changed = []
        for slot, present in check.items():
            watch = self._watches[slot]
            if slot.max_norm and len(ids := watch.take_renormed_rows()):
                key_state.assign_rows(self._kv, slot.key, ids, slot.parameter.detach()[ids].cpu())
                self._stepped.add(slot)
            if not watch.is_changed(present, at_step):
                continue
            if at_step and self._is_asynchronous:
                raise RuntimeError(
                    f"{slot.key!r} was changed on this worker, as by loading or clamping, which "
                    "would undo the other workers' asynchronous steps; call join() after the change"
                )
            key_state.assign(self._kv, slot.key, slot.parameter)
            self._stepped.add(slot)
            # One worker may have put values back, as after evaluating an average of them.
            if present is None or not watch.has_baseline(present):
                changed.append(slot)
            watch.reset(present)
        return changed

    def contributions(
        self, slots: Sequence[Slot], weighting: GradientWeight
    ) -> dict[Slot, Contribution]:
        self._send_settings(slots)
        return {
            slot: self._sender.contribution(slot, slot.key, weighting, self._sends_rows(slot))
            for slot in slots
        }

    def step(self, contributions: dict[Slot, Contribution], changed: Sequence[Slot]) -> None:
        """`changed` is what `finish_check` has returned for this step."""
        compares = self._kv.num_workers > 1 and not self._is_asynchronous
        digest = digest_of(changed)
        dense = [slot for slot in contributions if slot.active and not slot.sparse]
        pairs = [(contributions.pop(slot), slot.parameter) for slot in dense]
        for contribution in contributions.values():
            contribution.push()
        exchange = Exchange(self._kv, pairs, is_step=True)
        sparse = [slot for slot in contributions if slot.active]
        for slot in sparse:
            self._pull_changed_rows(slot)
        # After those pulls, so that no worker sends its next changes while another still pulls.
        digests = self._collectives.rows_async("changes", [1, digest]) if compares else None
        exchange.wait()
        self._stepped.update(dense, sparse)
        written = zip(dense, exchange.checksums(), strict=True)
        self._note_arrival(
            dense, {slot: known(value) for slot, value in written if slot.parameter.is_cpu}
        )
        if digests and any(present and theirs != digest for present, theirs in digests.wait()):
            raise differing_changes(changed)

    def before_join(self, slots: Sequence[Slot]) -> None:
        # No synchronous round closes until this worker has joined, so no step is undone.
        self.send_changes([slot for slot in slots if slot.active or slot in self._stepped])

    def after_join(self, slots: Sequence[Slot]) -> None:
        """Pulls what any worker has stepped. Frozen parameters may be the caller's to change."""
        steppers = self._collectives.sum("stepped", [slot in self._stepped for slot in slots])
        stepped = [slot for slot, count in zip(slots, steppers, strict=True) if count]
        self._stepped.clear()
        self.check_holder(stepped)
        for slot, now in start_checksums_of([slot for slot in stepped if not slot.active]).items():
            if self._watches[slot].is_changed(now):
                raise RuntimeError(
                    f"{slot.key!r} is frozen and was changed on this worker, while another trained "
                    "it; make the change after join()"
                )
        self._refresh(stepped)

    def mean_keys(self) -> list[str]:
        return []

    def progress(self) -> dict[str, Any]:
        return {"stepped": sorted(slot.key for slot in self._stepped)}

    def forget_state(self) -> None:
        """Does nothing, since the servers hold all of the optimizer's state."""

    def restore(self, slots: Sequence[Slot], progress: dict[str, Any]) -> None:
        """Pulls the parameters: compressed where a step came last, and exact where a join did."""
        declared = [slot for slot in slots if slot in self._watches]
        stepped = set(progress.get("stepped", []))
        self._stepped = {slot for slot in declared if slot.key in stepped}
        self._refresh([slot for slot in declared if slot not in self._stepped])
        self._refresh([slot for slot in declared if slot in self._stepped], exact=False)

    def group_settings(self) -> list[optim.Optimizer]:
        return [
            server_settings(self._optimizer, group, _REMEDY)
            for group in self._optimizer.param_groups
        ]

    def _holds(self, slot: Slot) -> bool:
        return self._holder_of[slot.key].slot() is slot

    def _sends_rows(self, slot: Slot) -> bool:
        # Torch's momentum goes on moving the rows that a sparse gradient leaves out.
        settings = self._settings[slot]
        return slot.sparse and not (isinstance(settings, optim.SGD) and settings.momentum)

    def _pull_changed_rows(self, slot: Slot) -> None:
        values = slot.parameter.detach()
        ids = key_state.changed_rows(self._kv, slot.key)
        rows = values.new_empty(len(ids), *values.shape[1:])
        self._kv.row_sparse_pull(slot.key, rows, slot.priority, row_ids=ids)
        self._watches[slot].write_rows(torch.from_numpy(ids).to(values.device), rows)

    def _refresh(self, slots: Sequence[Slot], exact: bool = True) -> None:
        if slots:
            keys = [slot.key for slot in slots]
            self._kv.pull(keys, [slot.parameter for slot in slots], exact=exact)
            self._note_arrival(slots, {})

    def _note_arrival(self, slots: Sequence[Slot], sums: dict[Slot, Checksum]) -> None:
        """`sums` has the checksums that the store has taken as it wrote."""
        sums = sums | start_checksums_of([slot for slot in slots if slot not in sums])
        for slot in slots:
            self._watches[slot].reset(sums[slot])

    def _send_settings(self, slots: Sequence[Slot]) -> None:
        for index, settings in enumerate(self.group_settings()):
            behind = [
                slot
                for slot in slots
                if slot.group_index == index and self._settings.get(slot) != settings
            ]
            self._kv.set_optimizer(settings, keys=[slot.key for slot in behind])
            self._settings.update(dict.fromkeys(behind, settings))
