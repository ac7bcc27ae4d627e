"""Rows that were trained elsewhere, read in pieces from a matrix or a safetensors file."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from kvtrain import _core
from kvtrain.store import KVStore
from kvtrain.table import Table
from kvtrain.tensors import check_dense
from kvtrain.torch.table_copy import TableCopy
from kvtrain.values import Ids, Value, as_ids

_PIECE_BYTES = 8 << 20
_FILE_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "U64": torch.uint64,
    "I32": torch.int32,
    "I8": torch.int8,
}
_FLOAT_TYPES = ("F64", "F32", "F16", "BF16")


@dataclass(frozen=True)
class PretrainedRows:
    count: int
    dim: int
    # These two read a range of the rows.
    ids: Callable[[slice], Ids]
    rows: Callable[[slice], torch.Tensor]
    file: _core.TensorFile | None = None

    def assign_to(self, table: Table | TableCopy, padding: int | None, kv: KVStore | None) -> None:
        if self.file:
            self.file.verify(kv._native if kv else None)
        step, assigned = max(1, _PIECE_BYTES // (8 + 4 * self.dim)), 0
        for first in range(0, self.count, step):
            piece = slice(first, min(first + step, self.count))
            ids, rows = self.ids(piece), self.rows(piece)
            if padding is not None and not (kept := ids != np.uint64(padding)).all():
                ids, rows = ids[kept], rows[torch.from_numpy(kept)]
            table.assign(ids, rows)
            assigned += len(ids)
        if (stored := len(table)) < assigned:
            raise ValueError(
                f"table {table.name!r} holds only {stored} of {assigned} pretrained rows: an id "
                "is given twice, or max_rows is too low"
            )


def open_pretrained(
    table: str, source: Value, ids: Value | None, tensor: str | None
) -> PretrainedRows:
    """Checks the shapes and types, and reads no rows yet."""
    if isinstance(source, str | os.PathLike):
        return _from_file(os.fspath(source), table, ids, tensor)
    if tensor is not None:
        raise ValueError("tensor= names a matrix in a file, and the source is not a path")
    matrix: Value
    if isinstance(source, torch.Tensor):
        check_dense(source, "the pretrained matrix")
        matrix, is_float = source.detach(), source.is_floating_point()
    else:
        # Whatever has a shape and a type may be a file that must not be read whole.
        matrix = source if hasattr(source, "dtype") else np.asarray(source)
        is_float = np.dtype(matrix.dtype).kind == "f"
    if len(matrix.shape) != 2 or not is_float:
        raise ValueError(
            "pretrained rows are a matrix of floating-point values, not "
            f"{matrix.dtype} of shape {tuple(matrix.shape)}"
        )

    def rows(piece: slice) -> torch.Tensor:
        if isinstance(matrix, torch.Tensor):
            return matrix[piece].to("cpu", torch.float32)
        return torch.from_numpy(np.array(matrix[piece], np.float32))

    count, dim = matrix.shape
    return PretrainedRows(count, dim, _ids_reader(ids, count), rows)


def _ids_reader(ids: Value | None, count: int) -> Callable[[slice], Ids]:
    if ids is None:
        return lambda piece: np.arange(piece.start, piece.stop, dtype=np.uint64)
    shape = tuple(ids.shape) if hasattr(ids, "shape") else (len(ids),)
    if shape != (count,):
        raise ValueError(f"{count} pretrained rows need a vector of as many ids, not shape {shape}")
    return lambda piece: as_ids(ids[piece], "the pretrained rows")


class _File:
    def __init__(self, path: str) -> None:
        self.path = path
        self.native = _core.TensorFile(path)
        self.tensors = self.native.tensors()

    def reader(
        self, name: str, types: tuple[str, ...], shape: list[int]
    ) -> Callable[[slice], torch.Tensor]:
        """Reads ranges of a tensor's first dimension."""
        dtype, found = self.tensors.get(name, ("", []))
        if dtype not in types or found != shape:
            raise ValueError(
                f"{self.path}: it lacks {name!r} as {' or '.join(types)} of shape {tuple(shape)}"
            )

        def read(piece: slice) -> torch.Tensor:
            raw = torch.from_numpy(self.native.read(name, piece.start, piece.stop))
            return raw.view(_FILE_TYPES[dtype]).view(-1, *shape[1:])

        return read

    def choose_matrix(self, table: str, tensor: str | None) -> str:
        matrices = sorted(name for name, (_, shape) in self.tensors.items() if len(shape) == 2)
        if (name := f"{table}.rows" if tensor is None else tensor) in matrices:
            return name
        if tensor is None and len(matrices) == 1:
            return matrices[0]
        listed = ", ".join(map(repr, matrices[:20])) + (", ..." if len(matrices) > 20 else "")
        wanted = "" if tensor is None else f" {tensor!r}"
        problem = f"it has no matrix{wanted}" if wanted or not matrices else "it has many matrices"
        raise ValueError(
            f"{self.path}: {problem}" + (f"; pass one as tensor=: {listed}" if matrices else "")
        )


def _from_file(path: str, table: str, ids: Value | None, tensor: str | None) -> PretrainedRows:
    file = _File(path)
    name = file.choose_matrix(table, tensor)
    dtype, (count, dim) = file.tensors[name]
    # An exported table, or one from a state_dict, has its ids and scales beside its rows.
    prefix = name.removesuffix("rows")
    is_table = name.rpartition(".")[2] == "rows" and prefix + "ids" in file.tensors
    is_int8 = is_table and dtype == "I8"
    values = file.reader(name, ("I8",) if is_int8 else _FLOAT_TYPES, [count, dim])
    scales = file.reader(prefix + "scales", ("F32",), [count]) if is_int8 else None

    def rows(piece: slice) -> torch.Tensor:
        return values(piece) * scales(piece)[:, None] if scales else values(piece).float()

    if ids is not None or not is_table:
        return PretrainedRows(count, dim, _ids_reader(ids, count), rows, file.native)
    own = file.reader(prefix + "ids", ("I64", "U64", "I32"), [count])
    return PretrainedRows(count, dim, lambda piece: as_ids(own(piece), path), rows, file.native)
