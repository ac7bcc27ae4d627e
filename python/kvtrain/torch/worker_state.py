"""What a wrapped model keeps on the worker, for a checkpoint or for a worker that comes late."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from kvtrain.checkpoints import Saved, Tensors, current_name
from kvtrain.torch import packing
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.export import as_entry, from_entry, is_exportable
from kvtrain.torch.local_updates import LocalUpdates
from kvtrain.torch.server_updates import ServerUpdates
from kvtrain.torch.slots import Slots, cache_names, local_tensors
from kvtrain.torch.table_steps import TableStep
from kvtrain.torch.worker_updates import WorkerUpdates


class WorkerState:
    admits_workers = True
    # If false, a checkpoint leaves out this worker's tensors and its optimizer's state.
    saves_model = True

    def __init__(
        self,
        model: torch.nn.Module,
        prefix: str,
        slots: Slots,
        updates: ServerUpdates | WorkerUpdates | LocalUpdates,
        tables: Sequence[TableStep],
        collectives: Collectives,
    ) -> None:
        self._model = model
        self._prefix = prefix
        self._slots = slots
        self._updates = updates
        self._tables = tables
        self._collectives = collectives
        self._kv = collectives.kv
        # Until `sync_newcomers`, a restarted worker has nothing of what the others keep.
        self.is_new = self._kv._awaits_admission
        self.has_stepped = False
        self.steps_since_join = 0

        first_keys = [slot.key for slot in slots.listed()[:1]]
        self._kv._checkpoint_hooks.add("".join(first_keys) or prefix, self)

    def sync_newcomers(self, more: Callable[[], Any] = lambda: None) -> Any:
        """Gives restarted workers another's state. All call it after a join that admits.

        Returns that worker's `more()` on a newcomer, and None on the others or if none is left.
        """
        was_new, self.is_new = self.is_new, False
        while self._kv.num_workers > 1:
            is_new = self._collectives.gather("is_new", was_new)
            if all(is_new.values()) or not any(is_new.values()):
                break
            source = min(rank for rank in is_new if not is_new[rank])
            own = (self._tensors(), self._progress(), more()) if source == self._kv.rank else None
            if (state := self._collectives.broadcast(own, source)) is None:
                continue
            if was_new:
                self._restore(state[0], state[1], strict=True)
            return state[2] if was_new else None
        if was_new:
            self._restore({}, {}, strict=False)
        return None

    def saved(self) -> Saved:
        if isinstance(self._updates, ServerUpdates):
            self._updates.send_changes(self._slots.listed())
        tensors, progress = self._tensors() if self.saves_model else {}, self._progress()
        if not self.saves_model:
            progress.pop("optimizer", None)
        entries = {name: as_entry(each) for name, each in tensors.items() if is_exportable(each)}
        others = {name: each for name, each in tensors.items() if name not in entries}
        rest = packing.to_text((others, progress))
        return Saved(entries, rest, self._updates.mean_keys())

    def loaded(
        self, tensors: Tensors, rest: str | None, optimizer_state: bool, strict: bool
    ) -> None:
        saved: Any = ({}, {}) if rest is None else packing.from_text(rest)
        others, progress = saved
        others = {current_name(name): tensor for name, tensor in others.items()}
        progress = progress | {"stepped": list(map(current_name, progress.get("stepped", [])))}
        values = {name: from_entry(tensors[name]) for name in self._tensors() if name in tensors}
        slots = self._slots.listed()
        on_servers = isinstance(self._updates, ServerUpdates)
        kept = [slot for slot in slots if slot.key in tensors]
        # A load that is not strict would otherwise pass over every parameter in silence.
        was_on_servers = rest is not None and not progress.keys() & {"rounds", "fragments"}
        if was_on_servers and slots and not on_servers:
            raise ValueError(
                "the checkpoint has the parameters on its servers, and this optimizer keeps them "
                "on the workers; use `kvtrain checkpoint export`, and load the model's state_dict"
            )
        if not optimizer_state:
            progress = {}
            self._updates.forget_state()
        self._restore(values | others, progress, strict)
        for slot in kept if on_servers else []:
            slot.parameter.detach().copy_(from_entry(tensors[slot.key]))

    def _tensors(self) -> dict[str, torch.Tensor]:
        """The parameters and buffers that the servers do not hold."""
        caches = cache_names(self._model)
        return {
            self._prefix + name: tensor.detach()
            for name, tensor in local_tensors(self._model)
            if name not in caches and self._prefix + name not in self._kv._keys
        }

    def _progress(self) -> dict[str, Any]:
        return {
            "steps_since_join": self.steps_since_join,
            "highest_lrs": {table.module.name: table.highest_lr for table in self._tables},
            "lrs": {table.module.name: table.rates() for table in self._tables},
            **self._updates.progress(),
        }

    def _restore(
        self, tensors: dict[str, torch.Tensor], progress: dict[str, Any], strict: bool
    ) -> None:
        own = self._tensors()
        missing = sorted(own.keys() - tensors.keys()) if strict else []
        for name in own.keys() & tensors.keys():
            if own[name].shape != tensors[name].shape:
                raise ValueError(
                    f"{name!r} has shape {tuple(own[name].shape)} here, "
                    f"and {tuple(tensors[name].shape)} where it comes from"
                )
        for name in own.keys() & tensors.keys():
            own[name].copy_(tensors[name])
        if isinstance(self._updates, LocalUpdates) and tensors:
            self._updates.take_loaded(progress)

        self.steps_since_join = progress.get("steps_since_join", 0)
        for table in self._tables:
            table.discard()
            name = table.module.name
            table.module.renormed.clear()
            # A script that has chosen another rate since does not go on with the saved schedule.
            first_lr = table.rates()[0]
            if first_lr in progress.get("lrs", {}).get(name, [first_lr]):
                table.highest_lr = progress.get("highest_lrs", {}).get(name, table.highest_lr)
        self._updates.restore(self._slots.listed(), progress)
        if missing:
            raise ValueError(
                f"the rest is loaded, but the checkpoint lacks {missing}, and the load is strict"
            )
