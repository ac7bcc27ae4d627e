"""Puts the state that the servers hold into a torch optimizer's `state_dict`, and takes it back."""

import collections
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from kvtrain import key_state, optim
from kvtrain.torch import state_layout
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.server_updates import ServerUpdates
from kvtrain.torch.slots import Slot, Slots
from kvtrain.torch.state_layout import Entry
from kvtrain.torch.table_entries import are_tables_left_out, tables_left_out
from kvtrain.torch.table_steps import TableStep

StateDict = dict[str, Any]

# By torch optimizer, the hooks of its newest wrapper.
_hooks = weakref.WeakKeyDictionary[torch.optim.Optimizer, list[Any]]()


class _KeyState(NamedTuple):
    key: str
    settings: optim.Optimizer
    state: key_state.OptimizerState | None


def state_so_far(optimizer: torch.optim.Optimizer) -> dict[torch.Tensor, Entry]:
    """By parameter, wherever the state is: an earlier wrapper's is on the servers.

    The state of tables is left out if it is there, since it stays there.
    """
    with tables_left_out():
        return _by_parameter(optimizer, optimizer.state_dict())


class ServerState:
    """It hooks into the wrapped optimizer, so that a script may ask that or the wrapper.

    `updates` is None where the servers hold only the tables' state.
    """

    def __init__(
        self,
        collectives: Collectives,
        optimizer: torch.optim.Optimizer,
        slots: Slots,
        updates: ServerUpdates | None,
        tables: Sequence[TableStep],
    ) -> None:
        self._collectives = collectives
        self._kv = collectives.kv
        self._optimizer = optimizer
        self._slots = slots
        self._updates = updates
        self._tables = tables
        self._loading: dict[torch.Tensor, Entry] = {}
        for hook in _hooks.pop(optimizer, []):
            hook.remove()
        _hooks[optimizer] = [
            optimizer.register_state_dict_post_hook(self._add_entries, prepend=True),
            optimizer.register_load_state_dict_pre_hook(self._take_entries),
            optimizer.register_load_state_dict_post_hook(self._load, prepend=True),
        ]
        # Copies and pickles ask this, and run no hooks.
        vars(optimizer)["__getstate__"] = self._state_to_copy

    def adopt(self, entries: dict[torch.Tensor, Entry]) -> None:
        """Moves rank 0's state from before the wrapping to the servers. No worker may step yet."""
        remote, local = self._on_servers(), self._optimizer.state
        for parameter in remote:
            local.pop(parameter, None)
        for parameter in entries.keys() - remote - local.keys():
            local[parameter] = {
                name: value if name == "step" else value.to(parameter)
                for name, value in entries[parameter].items()
            }
        self._restore_peaks(entries)
        if self._kv.rank == 0 and not self._kv._awaits_admission:
            anew = {
                name for step in self._tables if step.starts_anew for name in step.module.tables
            }
            self._write([each for each in self._convert(entries) if each.state or each.key in anew])

    def _state_to_copy(self) -> dict[str, Any]:
        """Makes a copy of the wrapped optimizer a plain one, with what the servers hold."""
        optimizer = self._optimizer
        state = _by_parameter(optimizer, optimizer.state_dict())
        own = dict(type(optimizer).__getstate__(optimizer))
        own.pop("__getstate__", None)
        return own | {"state": collections.defaultdict(dict, state)}

    def _slot_settings(self) -> Iterator[tuple[Slot, optim.Optimizer]]:
        """The keys of the parameters whose optimizer keeps any state on the servers."""
        if self._updates:
            groups = self._updates.group_settings()
            for slot in self._slots.listed():
                if state_layout.array_names(groups[slot.group_index]):
                    yield slot, groups[slot.group_index]

    def _stepped_tables(self) -> dict[torch.Tensor, TableStep]:
        return {table.module.touched_rows: table for table in self._tables if table.is_stepper}

    def _on_servers(self) -> set[torch.Tensor]:
        dense = [slot.parameter for slot in self._slots.listed() if self._updates]
        return {*dense, *self._stepped_tables()}

    def _add_entries(self, optimizer: torch.optim.Optimizer, saved: StateDict) -> None:
        entries: dict[torch.Tensor, Entry] = {}
        for slot, settings in self._slot_settings():
            assert self._updates
            state = None
            if self._updates.has_declared(slot):
                self._updates.check_holder([slot])
                state = key_state.optimizer_state(self._kv, slot.key, settings)
            entry = state_layout.parameter_entry(state, settings, slot.parameter, slot.sparse)
            if entry and isinstance(optimizer, torch.optim.SparseAdam):
                entry["step"] = int(entry["step"])
            entries[slot.parameter] = entry
        for parameter, table in () if are_tables_left_out() else self._stepped_tables().items():
            module, settings = table.module, table.settings()
            module.check_size()
            entries[parameter] = {"highest_lr": table.highest_lr}
            for key, each in module.tables.items():
                state = key_state.optimizer_state(self._kv, key, settings)
                for name, value in state_layout.table_entry(state, settings, each.dim).items():
                    entries[parameter][module.entry_prefix(key) + name] = value
        for index, parameter in _indexed(optimizer, saved):
            if entries.get(parameter):
                saved["state"][index] = entries[parameter]

    def _take_entries(self, optimizer: torch.optim.Optimizer, saved: StateDict) -> StateDict:
        if are_tables_left_out():
            return saved
        self._loading, remote = _by_parameter(optimizer, saved), self._on_servers()
        taken = {index for index, parameter in _indexed(optimizer, saved) if parameter in remote}
        local = {index: entry for index, entry in saved["state"].items() if index not in taken}
        return saved | {"state": local}

    def _load(self, _: torch.optim.Optimizer) -> None:
        """Runs once torch has checked the groups, and has taken their settings."""
        entries, self._loading = self._loading, {}
        if are_tables_left_out() or not (self._updates or self._tables):
            return
        slots = self._slots.listed()
        if self._updates:
            self._updates.declare(slots)
            self._updates.check_holder(slots)
            # Send a model that was just loaded now, before asynchronous workers go on.
            self._updates.send_changes(slots)
        states = self._convert(entries)
        self._restore_peaks(entries)
        self._collectives.write_once(lambda: self._write(states))

    def _convert(self, entries: dict[torch.Tensor, Entry]) -> list[_KeyState]:
        states = []
        try:
            for slot, settings in self._slot_settings():
                key, entry = slot.key, entries.get(slot.parameter, {})
                state = state_layout.parameter_state(entry, settings, slot.parameter, slot.sparse)
                states.append(_KeyState(key, settings, state))
            for parameter, table in self._stepped_tables().items():
                module, settings, whole = table.module, table.settings(), entries.get(parameter, {})
                for key, each in module.tables.items():
                    entry = state_layout.under(whole, module.entry_prefix(key))
                    state = state_layout.table_state(entry, settings, each.dim)
                    states.append(_KeyState(key, settings, state))
        except ValueError as error:
            raise ValueError(f"the optimizer's state for {key!r} does not fit: {error}") from None
        return states

    def _write(self, states: list[_KeyState]) -> None:
        for key, settings, state in states:
            key_state.set_optimizer_state(self._kv, key, settings, state)

    def _restore_peaks(self, entries: dict[torch.Tensor, Entry]) -> None:
        for parameter, table in self._stepped_tables().items():
            table.highest_lr = entries.get(parameter, {}).get("highest_lr", table.highest_lr)


def _indexed(optimizer: torch.optim.Optimizer, saved: StateDict) -> Iterator[tuple[Any, Any]]:
    """Each parameter with its index in `saved`. Torch reports groups that differ."""
    for theirs, own in zip(saved["param_groups"], optimizer.param_groups, strict=False):
        yield from zip(theirs["params"], own["params"], strict=False)


def _by_parameter(optimizer: torch.optim.Optimizer, saved: StateDict) -> dict[torch.Tensor, Entry]:
    entries = saved["state"]
    return {each: entries[index] for index, each in _indexed(optimizer, saved) if index in entries}
