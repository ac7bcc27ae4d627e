"""DataFrames and arrays as Arrow tables, which `kvtrain train` reads."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns")


def names_of(frame: Any) -> list[Any]:
    return list(frame.column_names if isinstance(frame, pa.Table) else frame.columns)


def as_table(data: Any, names: Sequence[str]) -> pa.Table:
    """`data` is a frame or a 2D array. Members of structs become columns, and durations seconds."""
    if hasattr(data, "iloc"):
        columns = [_array(data.iloc[:, index]) for index in range(len(names))]
    elif is_frame(data):
        columns = pa.table(data).columns
    else:
        columns = [_array(column) for column in data.T]
    table = pa.table(columns, names=list(names))
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return pa.table(list(map(_in_seconds, table.columns)), names=table.column_names)


def categories_of(table: pa.Table) -> list[str]:
    return [field.name for field in table.schema if pa.types.is_dictionary(field.type)]


def write(table: pa.Table, path: str) -> None:
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table.unify_dictionaries(), max_chunksize=1 << 14)


def _array(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Values of mixed types can only be categories.
        texts = [None if value is None else str(value) for value in values]
        return pa.array(texts).dictionary_encode()


def _in_seconds(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_duration(column.type):
        return column
    return pa.chunked_array(
        [[None if each is None else each.total_seconds() for each in column.to_pylist()]],
        pa.float64(),
    )
