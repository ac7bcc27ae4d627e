"""Rows and DataFrames as the columns of plain values that a model reads."""

import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Cell: TypeAlias = bool | int | float | str | None
FindColumn: TypeAlias = Callable[[str], int | None]

_PLAIN = (bool, float, type(None))
# pandas' marks of a missing value.
_MISSING_TYPES = ("NAType", "NaTType")
# As NumPy, pandas, Polars and Arrow name it, in lower case.
_FLOAT32_NAMES = ("float32", "float", "float[pyarrow]")


def columns_of(data: Any, names: Sequence[str], find: FindColumn) -> list[list[Cell]]:
    """A column for each of `names`. `find` gives the place there of a name as `data` spells it."""
    if isinstance(data, Mapping) or hasattr(data, "column_names") or hasattr(data, "columns"):
        own = data if isinstance(data, Mapping) else _names(data)
        columns = [_values(data[key], key) for key in _keys(own, names, find, "the data")]
        if len(lengths := {len(column) for column in columns}) > 1:
            raise ValueError(f"the columns have {min(lengths)} to {max(lengths)} values")
    else:
        rows = list(_rows(data, names, find))
        columns = [[row[index] for row in rows] for index in range(len(names))]
    return [_cells(column, name) for column, name in zip(columns, names, strict=True)]


def _names(frame: Any) -> Any:
    """An Arrow table's `columns` are its values."""
    return frame.column_names if hasattr(frame, "column_names") else frame.columns


def _keys(own: Iterable[Any], names: Sequence[str], find: FindColumn, owner: str) -> list[Any]:
    found: dict[int, Any] = {}
    for key in own:
        if (index := find(str(key))) in found:
            raise ValueError(f"{owner} has column {names[index]!r} twice, once as {key!r}")
        if index is not None:
            found[index] = key
    if lacking := [name for index, name in enumerate(names) if index not in found]:
        raise ValueError(f"{owner} lacks the columns {lacking}; a missing value is None")
    return [found[index] for index in range(len(names))]


def _rows(data: Any, names: Sequence[str], find: FindColumn) -> Iterable[Sequence[Any]]:
    keys: dict[tuple[Any, ...], list[Any]] = {}
    for number, row in enumerate(data):
        # A model does not keep its file's order of columns, so values need their names.
        if not isinstance(row, Mapping):
            raise TypeError(f"row {number} is {type(row).__name__}, not a dict of {list(names)}")
        if (own := tuple(row)) not in keys:
            keys[own] = _keys(own, names, find, f"row {number}")
        yield [row[key] for key in keys[own]]


def _values(column: Any, key: Any) -> list[Any]:
    if isinstance(column, str | bytes) or not isinstance(column, Iterable):
        raise TypeError(f"column {key!r} is one value, not a list; pass a single row as [row]")
    if isinstance(column, np.ndarray):
        return list(column)
    to_list = getattr(column, "to_pylist", None) or getattr(column, "to_list", None)
    values: list[Any] = to_list() if to_list else list(column)
    if str(getattr(column, "dtype", getattr(column, "type", ""))).lower() in _FLOAT32_NAMES:
        return [np.float32(each) if isinstance(each, float) else each for each in values]
    return values


def _cells(column: list[Any], name: str) -> list[Cell]:
    cells: list[Cell] = []
    for number, value in enumerate(column):
        try:
            cells.append(value if type(value) in _PLAIN else _cell(value))
        except (TypeError, UnicodeError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"row {number}, column {name!r}: {error}") from None
    return cells


def _cell(value: Any) -> Cell:
    """A value means what it would as a cell of a CSV file."""
    if isinstance(value, str):
        value.encode()
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value) if -(2**63) <= value < 2**63 else str(value)
    if isinstance(value, float | np.floating):
        # A float32 of 0.1 is written as 0.1, which it does not equal as a double.
        return float(str(value))
    if isinstance(value, decimal.Decimal):
        is_whole = value.is_finite() and value == value.to_integral_value()
        return _cell(int(value)) if is_whole else float(value)
    if isinstance(value, bytes):
        return value.decode()
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if isinstance(value, datetime.date | datetime.time | uuid.UUID):
        return str(value)
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, list | tuple | set | np.ndarray):
        items = (each if type(each) in _PLAIN else _cell(each) for each in value)
        return json.dumps(list(items), ensure_ascii=False)
    raise TypeError(
        f"{type(value).__name__} is not a text, a number, a bool, a time, a list or None"
    )
