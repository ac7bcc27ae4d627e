"""Steps that every worker takes alike, on gradients that the servers have averaged."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kvtrain.compression import Compression
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.contribution import Exchange
from kvtrain.torch.mean_keys import check_synchronous, declare_mean, mean_of_rows
from kvtrain.torch.optimizer_state import SCHEDULED, OptimizerState
from kvtrain.torch.parameter_watch import ParameterWatch, differing_changes, digest_of
from kvtrain.torch.sender import GradientWeight, Sender
from kvtrain.torch.server_settings import Group
from kvtrain.torch.slots import Slot


@dataclass(frozen=True)
class Averaged:
    """What a round tells all workers, besides the gradients."""

    loss: float
    # Whether any worker has reported a gradient that is not finite.
    overflowed: bool
    # The scheduled settings of the worker that has taken most steps, and then of the lowest rank.
    schedule: list[float]


class WorkerUpdates:
    def __init__(
        self,
        collectives: Collectives,
        optimizer: torch.optim.Optimizer,
        sender: Sender,
        compression: Compression,
    ) -> None:
        check_synchronous(collectives.kv, 'update_on="worker"')
        self._collectives = collectives
        self._optimizer = optimizer
        self._sender = sender
        self._compression = compression
        self._watches: dict[Slot, ParameterWatch] = {}
        self._rounds = 0
        self._state = OptimizerState(optimizer)

    def declare(self, slots: Sequence[Slot]) -> None:
        kv = self._collectives.kv
        for slot in slots:
            if slot not in self._watches:
                declare_mean(kv, _key(slot), slot.parameter, self._compression, slot.sparse)
                self._watches[slot] = ParameterWatch(slot, reads_values=False)
            self._sender.watch(slot, _key(slot))
        self._collectives.declare("users", (2 * len(slots),))
        self._collectives.declare("step", (kv.num_workers, _FIGURES + len(self._schedule())))

    def drop_residuals(self) -> None:
        self._collectives.kv.drop_residuals(self.mean_keys())

    def mean_keys(self) -> list[str]:
        return sorted(map(_key, self._watches))

    def note_parameters(self) -> None:
        """Records the parameters as the baseline that all workers have in common."""
        for watch in self._watches.values():
            watch.reset()

    def average(
        self, slots: Sequence[Slot], weighting: GradientWeight, loss: float, overflowed: bool
    ) -> Averaged:
        """Replaces each gradient by the workers' mean, or by None if none of them has one."""
        changed = self._sync_changes(slots)
        digest = digest_of(changed)
        self._rounds += 1
        gradients = [slot.parameter.grad if weighting.weight else None for slot in slots]
        uses = [(each is not None, each is not None and not each.is_sparse) for each in gradients]
        users = self._collectives.sum_async("users", np.ravel(uses))
        figures = [loss, overflowed] if weighting.weight else [0.0, False]
        accounts = self._collectives.rows_async(
            "step", [self._rounds, weighting.weight, digest, *figures, *self._schedule()]
        )

        means = self._dense_means([slot for slot in slots if not slot.sparse], weighting)
        counts = users.wait().reshape(-1, 2)
        for slot, gradient, (any_user, dense_user) in zip(slots, gradients, counts, strict=True):
            mean = means.get(slot)
            if any_user and slot.sparse:
                mean = mean_of_rows(
                    self._collectives, _key(slot), gradient, slot.parameter, weighting.weight
                )
                mean = mean.to_dense() if dense_user else mean
            elif any_user and mean is None:
                mean = self._collectives.kv.pull(_key(slot), torch.empty_like(slot.parameter))
            slot.parameter.grad = mean if any_user else None

        table = accounts.wait()
        rounds, weights, digests, losses, overflows = table[:, :_FIGURES].T
        if (digests[rounds > 0] != digest).any() and not self._are_in_sync(slots):
            raise differing_changes(changed)
        return Averaged(
            loss=float((weights / (weights.sum() or 1) * losses).sum()),
            overflowed=bool(overflows.any()),
            schedule=table[rounds.argmax(), _FIGURES:].tolist(),
        )

    @contextlib.contextmanager
    def following(self, schedule: Sequence[float]) -> Iterator[None]:
        """Uses the leading worker's schedule, since the others' schedulers may be behind."""
        groups = self._optimizer.param_groups
        own = [{name: group[name] for name in SCHEDULED if name in group} for group in groups]
        numbers = iter(schedule)
        for group in groups:
            leaders = [next(numbers) for _ in _scheduled(group)]
            if leaders != _scheduled(group):
                _reschedule(group, iter(leaders))
        try:
            yield
        finally:
            for group, settings in zip(groups, own, strict=True):
                group.update(settings)

    def copy_state_from(self, source: int) -> bool:
        """Copies the optimizer's state from worker `source`. False if that worker is lost."""
        state = self._collectives.broadcast(self._state.read(), source)
        if state is not None and self._collectives.kv.rank != source:
            self._state.write(*state)
        return state is not None

    def progress(self) -> dict[str, Any]:
        return {"rounds": self._rounds, "optimizer": self._state.read()}

    def forget_state(self) -> None:
        self._state.forget()

    def restore(self, slots: Sequence[Slot], progress: dict[str, Any]) -> None:
        if "optimizer" in progress:
            self._rounds = progress.get("rounds", 0)
            self._state.restore(*progress["optimizer"])
        self.note_parameters()

    def _are_in_sync(self, slots: Sequence[Slot]) -> bool:
        """Whether all workers' parameters agree, as after one has restored those it changed."""
        digest = digest_of([slot for slot in slots if slot.active])
        return set(self._collectives.gather("changes", digest).values()) == {digest}

    def _sync_changes(self, slots: Sequence[Slot]) -> list[Slot]:
        """Shortens the rows that max_norm has on any worker. Returns the others that changed."""
        for slot in slots:
            if slot.max_norm and self._collectives.kv.num_workers > 1:
                own = self._watches[slot].take_renormed_rows().cpu().numpy()
                everyones = np.frombuffer(
                    self._collectives.concatenate("renormed", own.tobytes()), np.int64
                )
                ids = torch.from_numpy(np.setdiff1d(everyones, own)).to(slot.parameter.device)
                # Through .data, so that the watch takes it for no change.
                torch.embedding_renorm_(slot.parameter.data, ids, *slot.max_norm)
        return [slot for slot in slots if slot.active and self._watches[slot].is_changed()]

    def _schedule(self) -> list[float]:
        return [number for group in self._optimizer.param_groups for number in _scheduled(group)]

    def _dense_means(
        self, slots: Sequence[Slot], weighting: GradientWeight
    ) -> dict[Slot, torch.Tensor]:
        """Those of the active slots. The others only take part in their rounds."""
        kv, active, pairs = self._collectives.kv, [slot for slot in slots if slot.active], []
        kv.push([_key(slot) for slot in slots if not slot.active], None, weight=weighting.weight)
        for slot in active:
            own = slot.parameter.grad
            out = torch.empty_like(slot.parameter) if own is None or own.is_sparse else own
            pairs.append((self._sender.contribution(slot, _key(slot), weighting, False), out))
        return dict(zip(active, Exchange(kv, pairs).wait(), strict=True))


# The numbers that each worker tells the others in a step, before its schedule.
_FIGURES = 5


def _key(slot: Slot) -> str:
    return slot.key + ".grad"


def _scheduled(group: Group) -> list[float]:
    settings: list[Any] = [group[name] for name in SCHEDULED if group.get(name) is not None]
    return [
        float(number)
        for each in settings
        for number in (each if isinstance(each, tuple | list) else [each])
    ]


def _reschedule(group: Group, numbers: Iterator[float]) -> None:
    for name in SCHEDULED:
        if isinstance(group.get(name), tuple | list):
            group[name] = tuple(next(numbers) for _ in group[name])
        elif group.get(name) is not None:
            group[name] = next(numbers)
