"""Sends an optimizer's gradients: at the step or, with overlap, during the backward pass."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from kvtrain._core import Action
from kvtrain.calls import Call
from kvtrain.store import KVStore
from kvtrain.torch import gradient_edits
from kvtrain.torch.buckets import Buckets
from kvtrain.torch.contribution import Contribution
from kvtrain.torch.gradient_edits import GradientRecord
from kvtrain.torch.slots import Slot
from kvtrain.values import as_input

# Gradient hooks by parameter, so that a new optimizer removes those of the one it replaces.
_hooks: Any = WeakIdKeyDictionary()


@dataclass(frozen=True)
class GradientWeight:
    """The weight of this worker's gradients in a round. With 0 it brings no gradients."""

    weight: float
    # Multiplies gradients that were sent in the backward pass, before unscaling or clipping.
    scale: float = 1.0


class _StagedGradient(NamedTuple):
    slot: Slot
    gradient: torch.Tensor
    record: GradientRecord


class Sender:
    """With `refuses_edits`, it records each gradient as the backward pass leaves it."""

    def __init__(self, kv: KVStore, overlap: bool, refuses_edits: bool) -> None:
        self._kv = kv
        self.overlaps = overlap
        self._refuses_edits = refuses_edits
        self._paused = False
        self._watched: set[Slot] = set()
        self._staged: dict[str, _StagedGradient] = {}
        self._buckets = Buckets(kv)

    def watch(self, slot: Slot, key: str) -> None:
        """With overlap, makes the slot's gradient leave under `key` as soon as it is ready."""
        if slot in self._watched or not slot.parameter.requires_grad:
            return
        self._watched.add(slot)
        if earlier := _hooks.pop(slot.parameter, None):
            earlier.remove()
        if not (self.overlaps or self._refuses_edits):
            return
        self._buckets.total_bytes += 0 if slot.sparse else slot.parameter.nbytes
        sender, watched = weakref.ref(self), weakref.ref(slot)

        def on_gradient(parameter: torch.Tensor) -> None:
            if (alive := sender()) and (same := watched()) and parameter.grad is not None:
                if alive.overlaps and not same.sparse:
                    alive._stage(same, key, parameter.grad)
                if key not in alive._staged:
                    alive.note_gradient(parameter)

        _hooks[slot.parameter] = slot.parameter.register_post_accumulate_grad_hook(on_gradient)

    def note_gradient(self, parameter: torch.Tensor) -> None:
        if self._refuses_edits and (gradient := parameter.grad) is not None:
            self._buckets.add(gradient_edits.record(parameter, gradient), gradient, None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def take_edited(self, parameters: Iterable[torch.Tensor], unscaled: bool) -> list[torch.Tensor]:
        """As `gradient_edits.take_edited`. It raises if such a gradient has left already."""
        self._buckets.flush()
        staged = list(self._staged.values())
        intact = gradient_edits.start_comparison([(each.record, each.gradient) for each in staged])
        edited = gradient_edits.take_edited(parameters, unscaled)
        for (slot, _, record), has_same_bits in zip(staged, intact(), strict=True):
            if not (has_same_bits and record.has_version_of(slot.parameter.grad)):
                raise RuntimeError(
                    f"the gradient of {slot.key!r} was changed after it had left; "
                    "to clip it, pass max_grad_norm=, and for other changes use overlap=False"
                )
        return edited

    def forget_staged(self) -> None:
        self._staged.clear()
        self._buckets.clear()

    def contribution(
        self, slot: Slot, key: str, weighting: GradientWeight, as_rows: bool
    ) -> Contribution:
        """The slot's gradient, which may have left already. Without `as_rows`, it goes whole."""
        gradient = slot.parameter.grad if weighting.weight else None
        whole = gradient if gradient is None or as_rows else gradient.to_dense()
        contribution = Contribution(self._kv, key, whole, weighting.weight, slot.priority)
        if self._staged.pop(key, None) and weighting.weight:
            contribution.is_staged, contribution.scale = True, weighting.scale
        return contribution

    def _stage(self, slot: Slot, key: str, gradient: torch.Tensor) -> None:
        # Another tensor is a new gradient: the earlier one was dropped by zero_grad().
        if (earlier := self._staged.pop(key, None)) and earlier.gradient is gradient:
            self._staged[key] = earlier
            raise RuntimeError(
                f"the gradient of {slot.key!r} was changed after it had left; "
                "to accumulate, run all backward passes but the last under no_sync(), "
                "and checkpoint a layer that is used twice with use_reentrant=False"
            )
        if not (self._paused or gradient.is_sparse or self._kv._awaits_admission):
            gradient_edits.forget(slot.parameter)
            array = as_input(gradient, self._kv._keys[key].form, "the gradient")
            staged = self._staged[key] = _StagedGradient(slot, gradient, GradientRecord(gradient))
            call = Call(Action.stage, key, array, None, slot.priority)
            self._buckets.add(staged.record, gradient, call)
