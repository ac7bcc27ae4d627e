"""Local steps: each worker steps its own model, and the servers step on the workers' changes."""

import collections
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from kvtrain import compression as codecs
from kvtrain import optim
from kvtrain.arguments import real_number, whole_number
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.fragments import MAX_FRAGMENTS, Fragment, cut
from kvtrain.torch.mean_keys import check_synchronous
from kvtrain.torch.optimizer_state import OptimizerState
from kvtrain.torch.slots import Slot

# The first changes of a run are far larger than later ones, and momentum would repeat them.
_WARMUP_PERIODS = 10


@dataclass(frozen=True)
class LocalSteps:
    """The steps between two pushes of a fragment, and the servers' outer optimizer."""

    period: int
    outer: optim.SGD

    @staticmethod
    def of(
        period: int | None, lr: float | None, momentum: float | None, codec: str
    ) -> "LocalSteps | None":
        """Checks the arguments of a DistributedOptimizer."""
        if period is None:
            if lr is not None or momentum is not None:
                raise ValueError("outer_lr and outer_momentum need local_steps")
            return None
        lr = 1.0 if lr is None else real_number("outer_lr", lr)
        # topk delivers a change many periods late, when momentum would only overshoot.
        default = 0.0 if codec == "topk" else 0.6
        momentum = default if momentum is None else real_number("outer_momentum", momentum)
        if lr == 0:
            raise ValueError("outer_lr must be above 0, or the servers' model would never change")
        if momentum >= 1:
            raise ValueError(f"outer_momentum must be below 1, not {momentum}")
        outer = optim.SGD(lr, momentum, nesterov=momentum > 0)
        return LocalSteps(whole_number("local_steps", period, least=1), outer)

    def outer_after(self, steps: int) -> optim.SGD:
        """The outer optimizer for the pushes that follow so many steps of a run."""
        share = min(1, (max(0, steps - 1) // self.period + 1) / _WARMUP_PERIODS)
        return replace(self.outer, momentum=share * self.outer.momentum)


class LocalUpdates:
    """Fragments take turns to be pushed, and each reply is merged a fixed number of steps later.

    So the result does not depend on the network's speed.
    """

    def __init__(
        self,
        collectives: Collectives,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        settings: LocalSteps,
        compression: codecs.Compression,
    ) -> None:
        check_synchronous(collectives.kv, "local_steps")
        self.settings = settings
        self._collectives = collectives
        self._kv = collectives.kv
        self._compression = compression
        self._state = OptimizerState(optimizer)
        self._declared: set[Slot] = set()
        # Each fragment, and the step of a period after which it is pushed.
        self._turns: dict[Fragment, int] = {}
        self._steps_before_join = 0
        self._outer = settings.outer_after(0)
        # Both count from the last join. A parameter that is frozen throughout is never written.
        self._steps = 0
        self._trained: set[Slot] = set()
        # Taken where the script may set the model anew: after a join, and before a load.
        self._checksums: dict[Fragment, int] = {}
        self._watch_loads(model)
        self._check_same_settings()

    def declare(self, slots: Sequence[Slot]) -> None:
        """Declares the fragments of new parameters, and gives those rank 0's values."""
        if self._declared.issuperset(slots):
            return
        # Frozen parameters are kept apart, so that they need neither travel nor be copied.
        kinds = collections.defaultdict(list)
        for slot in slots:
            each = slot.parameter
            if slot not in self._declared and each.numel() > 0:
                kinds[slot.active, each.device, each.dtype == torch.float64].append(slot)
        self._declared.update(slots)
        has_residuals = codecs.has_residuals(self._compression)
        for alike in kinds.values():
            fragments = [Fragment(self._kv, pieces, has_residuals) for pieces in cut(alike)]
            self._declare_keys(fragments)
            for number, fragment in enumerate(fragments, 1):
                self._turns[fragment] = number * self.settings.period // len(fragments)
                if alike[0].active:
                    fragment.take_view(self._declared)
                else:
                    fragment.take_first_values()
            self._note_values(fragments)

    def before_step(self, slots: Sequence[Slot], weight: float) -> None:
        self.send_changes()
        active = {slot for slot in slots if slot.active}
        self._trained |= active
        for fragment in self._turns:
            if not active.isdisjoint(fragment.slots):
                if not fragment.is_tracked:
                    fragment.track()
                fragment.weight += weight

    def after_step(self) -> None:
        self._steps += 1
        self._warm_up()
        period = self.settings.period
        for fragment, turn in self._turns.items():
            has_turn = (self._steps - turn) % period == 0
            if fragment.due is not None and (has_turn or fragment.due <= self._steps):
                fragment.merge(self._trained)
            if has_turn:
                fragment.push(due=self._steps + max(1, period // MAX_FRAGMENTS))

    def send_changes(self) -> None:
        """Gives the servers the values that the script has set, which are no step's change."""
        noted, self._checksums = self._checksums, {}
        for fragment, checksum in noted.items():
            if fragment.checksum() != checksum and not self._kv._awaits_admission:
                fragment.assign(self._outer)

    def before_join(self, slots: Sequence[Slot]) -> None:
        """Pushes the rest of the change. Workers that train on take it into their next round."""
        if self._kv._awaits_admission:
            return
        self.send_changes()
        for fragment in self._turns:
            fragment.receive()
        # All workers are about to take the servers' values, so those must lack little.
        if codecs.name_of(self._compression) == "topk":
            self._kv.set_gradient_compression("2bit-auto", self.mean_keys())
        for fragment in self._turns:
            fragment.push(due=None)

    def after_join(self, slots: Sequence[Slot]) -> None:
        own = [index for index, slot in enumerate(slots) if slot in self._trained]
        entry = self._steps_before_join + self._steps, _as_bits(own)
        steps, anyones = zip(*self._collectives.gather("trained", entry).values(), strict=True)
        self._steps_before_join = max(steps)
        self._take_views({slots[index] for bits in anyones for index in _from_bits(bits)})
        self._warm_up()
        self._kv.set_gradient_compression(self._compression, self.mean_keys())

    def mean_keys(self) -> list[str]:
        return [fragment.key for fragment in self._turns]

    def progress(self) -> dict[str, Any]:
        # A save does not end the time in which the script may set the model.
        noted = list(self._checksums)
        self.send_changes()
        self._note_values(noted)
        return {
            "local_steps": self._steps,
            "steps_before_join": self._steps_before_join,
            "trained": sorted(slot.key for slot in self._trained),
            "fragments": {fragment.key: fragment.state() for fragment in self._turns},
            "optimizer": self._state.read(),
        }

    def forget_state(self) -> None:
        self._state.forget()

    def take_loaded(self, progress: dict[str, Any]) -> None:
        """Call it before `restore` once the model has a checkpoint's values. Every worker does.

        Unless the checkpoint has these very fragments, the servers get the values from a worker.
        """

        def assign_all() -> None:
            for fragment in self._turns:
                fragment.assign(self._outer)

        if not self._has_fragments(progress):
            self._collectives.write_once(assign_all)
            self._kv.drop_residuals(self.mean_keys())

    def restore(self, slots: Sequence[Slot], progress: dict[str, Any]) -> None:
        if "optimizer" in progress:
            self._state.restore(*progress["optimizer"])
        if not self._has_fragments(progress):
            self._take_views({slot for slot in slots if slot.active})
            return
        self._steps, trained = progress["local_steps"], set(progress["trained"])
        self._trained = {slot for slot in slots if slot.key in trained}
        self._steps_before_join = progress["steps_before_join"]
        self._warm_up()
        for fragment in self._turns:
            fragment.restore(progress["fragments"][fragment.key])
        self._checksums = {}
        if self._steps == 0:
            self._note_values(self._turns)

    def _warm_up(self) -> None:
        outer = self.settings.outer_after(self._steps_before_join + self._steps)
        if outer != self._outer:
            self._outer = outer
            self._kv.set_optimizer(outer, self.mean_keys())

    def _has_fragments(self, progress: dict[str, Any]) -> bool:
        return "fragments" in progress and progress["fragments"].keys() >= set(self.mean_keys())

    def _take_views(self, trained: set[Slot]) -> None:
        for fragment in self._turns:
            if fragment.is_tracked or not trained.isdisjoint(fragment.slots):
                fragment.take_view(trained)
        self._steps, self._trained = 0, set()
        self._note_values(self._turns)

    def _note_values(self, fragments: Iterable[Fragment]) -> None:
        self._checksums |= {fragment: fragment.checksum() for fragment in fragments}

    def _declare_keys(self, fragments: Sequence[Fragment]) -> None:
        kv, keys = self._kv, [fragment.key for fragment in fragments]
        # An earlier optimizer of these parameters has left its values on the servers.
        replaces = any(key in kv._keys for key in keys) and not kv._awaits_admission
        if replaces:
            kv.barrier(admits=False)
        for fragment in fragments:
            kv.init(fragment.key, fragment.read(), replace=replaces)
        if replaces:
            kv.drop_residuals(keys)
            kv.barrier(admits=False)
        kv.set_optimizer(self._outer, keys)
        kv.set_gradient_compression(self._compression, keys)

    def _watch_loads(self, model: torch.nn.Module) -> None:
        for module in model.modules():
            if next(module.parameters(recurse=False), None) is not None:
                module._register_load_state_dict_pre_hook(_LoadHook(self))

    def _before_load(self) -> None:
        self._note_values([each for each in self._turns if each not in self._checksums])

    def _check_same_settings(self) -> None:
        """Workers with different periods would wait for each other's fragments forever."""
        if self._kv._awaits_admission:
            return
        periods = self._collectives.gather("local_steps", self.settings.period)
        if len(set(periods.values())) > 1:
            raise ValueError(
                f"local_steps must be the same on all workers, but by rank is {periods}"
            )


class _LoadHook:
    def __init__(self, updates: LocalUpdates) -> None:
        self._updates = weakref.ref(updates)

    def __call__(self, *_: Any) -> None:
        if updates := self._updates():
            updates._before_load()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model gets a built-in that ignores its arguments, and needs no kvtrain."""
        return getattr, ("", "format")


def _as_bits(indices: Iterable[int]) -> str:
    return f"{sum(1 << index for index in indices):x}"


def _from_bits(text: str) -> list[int]:
    bits = int(text, 16)
    return [index for index in range(bits.bit_length()) if bits >> index & 1]
