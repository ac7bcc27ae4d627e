"""Steps that the servers take: gradients go out, and parameters come back."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from kvtrain import optim
from kvtrain.compression import Compression
from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.torch.sender import Sender, Share
from kvtrain.torch.server_settings import server_settings
from kvtrain.torch.slots import Slot

_REMEDY = 'pass update_on="worker" to run it on the workers'

# By key, the version counter that a parameter had when it last came from the servers.
_versions = weakref.WeakKeyDictionary[KVStore, dict[str, int]]()


class ServerUpdates:
    def __init__(
        self,
        kv: KVStore,
        optimizer: torch.optim.Optimizer,
        sender: Sender,
        compression: Compression,
    ) -> None:
        check_stateless(optimizer.state)
        self._kv = kv
        self._optimizer = optimizer
        self._sender = sender
        self._compression = compression
        self._version_of = _versions.setdefault(kv, {})
        self._settings: dict[Slot, optim.Optimizer | None] = {}
        # Row-sparse keys, of which other workers may have changed rows that this one has not.
        self._stale: set[Slot] = set()
        self._group_settings()

    def declare(self, slots: Sequence[Slot]) -> None:
        """Gives those that are new rank 0's values."""
        new = [slot for slot in slots if slot not in self._settings]
        self._check_unchanged(new)
        for slot in new:
            self._kv.init(slot.key, slot.parameter, row_sparse=bool(slot.sparse_users))
            if self._compression is not None:
                self._kv.set_gradient_compression(self._compression, keys=slot.key)
            self._sender.watch(slot, slot.key)
            if slot.sparse_users and self._kv.num_workers > 1:
                self._refresh_on_use(slot)
            self._settings[slot] = None
        self.refresh(new)

    def step(self, slots: Sequence[Slot], share: Share) -> None:
        self._check_unchanged(slots)
        self._send_settings(slots)
        futures = [
            self._exchange_rows(slot, share)
            if slot.sparse_users
            else self._sender.exchange(slot, slot.key, slot.parameter, share)
            for slot in slots
        ]
        for future in futures:
            future.wait()
        self._note_versions(slots)

    def refresh(self, slots: Sequence[Slot]) -> None:
        """Pulls the servers' exact values."""
        self._kv.pull([slot.key for slot in slots], [slot.parameter for slot in slots], exact=True)
        self._stale.difference_update(slots)
        self._note_versions(slots)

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
                if slot.group_index == index and self._settings[slot] != settings
            ]
            self._kv.set_optimizer(settings, keys=[slot.key for slot in behind])
            self._settings.update(dict.fromkeys(behind, settings))

    def _exchange_rows(self, slot: Slot, share: Share) -> Future[Any]:
        gradient = slot.parameter.grad if share.weight else None
        if gradient is not None and not gradient.is_sparse:
            return self._kv.pushpull_async(
                slot.key, gradient, slot.parameter, slot.priority, share.weight
            )
        self._kv.push(slot.key, gradient, slot.priority, share.weight)
        self._stale.add(slot)
        no_ids = torch.empty(0, dtype=torch.int64)
        return self._pull_rows(slot, no_ids if gradient is None else gradient._indices())

    def _pull_rows(self, slot: Slot, wanted: torch.Tensor) -> Future[None]:
        values = slot.parameter.data
        ids = wanted.unique().long()
        rows = values.new_empty(len(ids), *values.shape[1:])
        pull = self._kv.row_sparse_pull_async(slot.key, rows, slot.priority, row_ids=ids)

        def place() -> None:
            values.index_copy_(0, ids.to(values.device), rows)

        return Future([pull], place)

    def _refresh_on_use(self, slot: Slot) -> None:
        """Pulls rows as they are looked up, so traffic does not grow with the number of workers."""
        updates = weakref.ref(self)

        def if_stale(module: torch.nn.Module) -> ServerUpdates | None:
            alive = updates()
            return (
                alive
                if alive and slot in alive._stale and module.weight is slot.parameter
                else None
            )

        def before_forward(module: torch.nn.Module, args: Any, kwargs: Any) -> None:
            if alive := if_stale(module):
                alive._pull_rows(slot, args[0] if args else kwargs["input"]).wait()

        def before_state_dict(module: torch.nn.Module, *_: Any, **__: Any) -> None:
            if alive := if_stale(module):
                alive.refresh([slot])

        for user in slot.sparse_users:
            user.register_forward_pre_hook(before_forward, with_kwargs=True)
            user.register_state_dict_pre_hook(before_state_dict)

    def _check_unchanged(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            if self._version_of.get(slot.key, slot.parameter._version) != slot.parameter._version:
                raise RuntimeError(
                    f"{slot.key!r} was changed on this worker, and the servers' value would undo "
                    'that; change it before making the optimizer, or pass update_on="worker"'
                )

    def _note_versions(self, slots: Sequence[Slot]) -> None:
        self._version_of.update((slot.key, slot.parameter._version) for slot in slots)


def check_stateless(state: dict[Any, Any]) -> None:
    """The servers cannot be given a torch optimizer's state, and it must not be lost unnoticed."""
    # Adagrad makes its state before the first step.
    if any(entry and entry.get("step", 1) != 0 for entry in state.values()):
        raise ValueError(
            f"the optimizer has state from earlier steps, which the servers cannot take; {_REMEDY}"
        )
