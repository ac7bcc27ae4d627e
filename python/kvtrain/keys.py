"""Declared keys, and the checks that every key of a call passes before any of it is sent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from kvtrain import _core, optim
from kvtrain.values import Form, Ids, Value, as_ids, as_input, as_rows

Key: TypeAlias = str | int
Keys: TypeAlias = Key | Sequence[Key]

Gradient: TypeAlias = _core.Array | tuple[Ids, _core.Array] | None
"""A whole gradient, some of its rows, or no gradient."""


@dataclass(frozen=True)
class Declared:
    """What this worker knows of a key. A table's form has no rows."""

    name: str
    form: Form
    layout: Literal["dense", "row_sparse", "table"]
    # A table's own, as it was first declared.
    optimizer: optim.Optimizer | None = None

    def row_ids(self, ids: Value) -> Ids:
        label = self.form.label
        if self.layout == "dense":
            raise ValueError(f"{label} has no rows; init it with row_sparse=True")
        ids = as_ids(ids, label)
        if self.layout == "row_sparse" and ids.size > 0 and ids.max() >= self.form.shape[0]:
            stray = ids.max().astype(np.int64)
            raise ValueError(f"{label} has {self.form.shape[0]} rows, so it has no row {stray}")
        return np.asarray(ids)

    def whole(self) -> Form:
        if self.layout == "table":
            raise ValueError(f"{self.form.label} is pushed and pulled by ids")
        return self.form

    def gradient(self, value: Value | None) -> Gradient:
        if value is None:
            return None
        rows = as_rows(value)
        if rows is None:
            return as_input(value, self.whole(), "the gradient")
        ids = self.row_ids(rows.ids)
        return ids.reshape(-1), as_input(rows.rows, self.form.of_rows(ids), "the gradient")


def name_of(key: Key) -> str:
    if isinstance(key, str):
        return key
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return str(key)
    raise TypeError(f"a key is a string or an integer, not {key!r}")


def is_many(keys: Keys) -> bool:
    return isinstance(keys, list | tuple | range)


def names_of(keys: Keys) -> list[str]:
    listed: Any = keys if is_many(keys) else [keys]
    return [name_of(key) for key in listed]


def one_each(keys: Keys, values: Value | None, what: str) -> list[Value]:
    """A value for each of `keys`. None stands for all of them."""
    count = len(names_of(keys))
    if not is_many(keys) or values is None:
        return [values] * count
    if not isinstance(values, list | tuple):
        raise TypeError(f"a list of keys needs a list of {what}, not {type(values).__name__}")
    if len(values) != count:
        raise ValueError(f"{count} keys need as many {what}, not {len(values)}")
    return list(values)


def result_for(keys: Keys, results: Sequence[Callable[[], Value]]) -> Callable[[], Value]:
    """Gives a list for a list of keys, and otherwise the one result."""
    return (lambda: [result() for result in results]) if is_many(keys) else results[0]
