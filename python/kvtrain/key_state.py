"""What the servers keep of a key, read and set outside its rounds.

A read gives the state after this worker's last push, and needs no other worker. Other workers see a
write at any moment, unless a round or a barrier keeps them away.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from kvtrain import optim
from kvtrain.keys import Declared
from kvtrain.store import KVStore
from kvtrain.values import Value, as_ids, as_input


@dataclass(frozen=True)
class OptimizerState:
    """`values` has a row for each of `ids` or, for a dense key, each of the optimizer's arrays."""

    steps: int
    ids: npt.NDArray[np.int64]
    values: npt.NDArray[Any]


def assign(kv: KVStore, key: str, value: Value) -> None:
    """Sets a key's values, and keeps its optimizer state."""
    kv._native.assign(key, as_input(value, kv._keys[key].whole(), "the value"))


def assign_rows(kv: KVStore, key: str, ids: Value, rows: Value) -> None:
    """As `assign`, for distinct rows of any key."""
    form = kv._keys[key].form
    wanted = as_ids(ids, form.label)
    kv._native.assign_rows(key, wanted, as_input(rows, form.of_rows(wanted), "the value"))


def changed_rows(kv: KVStore, key: str) -> npt.NDArray[np.int64]:
    """The rows of a row-sparse key that any worker may have changed since the last call."""
    return kv._native.changed_rows(key).view(np.int64)


def own_residual(kv: KVStore, key: str) -> npt.NDArray[np.float32]:
    """What compression has left out of this worker's pushes. It is empty if that is nothing."""
    return kv._native.residuals(key)[0]


def optimizer_state(kv: KVStore, key: str, optimizer: optim.Optimizer) -> OptimizerState | None:
    """None if no optimizer of that kind has stepped the key."""
    kind, steps, width, ids, raw = kv._native.optimizer_state(key)
    if kind != type(optimizer).__name__:
        return None
    declared = kv._keys[key]
    dense = declared.layout == "dense"
    shape = (width, *declared.form.shape) if dense else (len(ids), width)
    return OptimizerState(steps, ids.view(np.int64), raw.view(_working(declared)).reshape(shape))


def set_optimizer_state(
    kv: KVStore, key: str, optimizer: optim.Optimizer, state: OptimizerState | None
) -> None:
    """With None, the optimizer starts anew."""
    declared = kv._keys[key]
    state = state or OptimizerState(0, np.empty(0, np.int64), np.empty((0, 0)))
    kv._native.set_optimizer_state(
        key,
        optim.to_native(optimizer),
        state.steps,
        state.values.shape[0 if declared.layout == "dense" else 1],
        as_ids(state.ids, declared.form.label),
        np.ascontiguousarray(state.values, _working(declared)).reshape(-1).view(np.uint8),
    )


def _working(key: Declared) -> type[np.float32] | type[np.float64]:
    return np.float64 if key.form.dtype == "float64" else np.float32
