"""The operands of `kvtrain.ops`, checked and brought into the forms that the kernels take."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kvtrain import _core
from kvtrain.tensors import check_tensor, is_tensor, resolved
from kvtrain.values import Ids, RowSparse, Value, as_ids

Shape = tuple[int, ...]


@contextlib.contextmanager
def naming(label: str) -> Iterator[None]:
    """Starts the message of a `ValueError` from the kernels' checks with `label`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from None


def as_indices(value: Value, label: str) -> Ids:
    """A copy, so that no other thread can change the indices once they have been checked."""
    return as_ids(value, label).copy()


class CsrParts(NamedTuple):
    """The arrays of a CSR matrix, with its offsets and indices on the host."""

    offsets: Ids
    indices: Ids
    # None means all ones.
    values: Value
    rows: int
    # Without a number of columns, any 64-bit index is in range.
    columns: int | None

    @classmethod
    def of(cls, matrix: Value, label: str) -> "CsrParts":
        # Nobody has a SciPy matrix without having imported scipy.sparse.
        scipy_sparse = sys.modules.get("scipy.sparse")
        if scipy_sparse is not None and scipy_sparse.issparse(matrix):
            if matrix.format != "csr":
                raise TypeError(f"{label} is in {matrix.format} format; convert it with .tocsr()")
            offsets, indices, values = matrix.indptr, matrix.indices, matrix.data
        elif is_tensor(matrix):
            check_tensor(matrix, label)
            if matrix.layout != sys.modules["torch"].sparse_csr:
                raise TypeError(
                    f"{label} has the layout {matrix.layout}; convert it with .to_sparse_csr()"
                )
            offsets, indices, values = matrix.crow_indices(), matrix.col_indices(), matrix.values()
        else:
            raise TypeError(
                f"{label} must be a CSR matrix of SciPy or PyTorch, not {type(matrix).__name__}"
            )
        shape = tuple(matrix.shape)
        if len(shape) != 2:
            raise ValueError(f"{label} must have 2 dimensions, but has shape {shape}")
        return cls(as_indices(offsets, label), as_indices(indices, label), values, *shape)


def row_ids(value: RowSparse, label: str) -> tuple[Ids, Shape]:
    """The ids as a vector, and the shape of one row."""
    ids = as_indices(value.ids, label)
    shape = tuple(np.shape(value.rows))
    if shape[: ids.ndim] != ids.shape:
        raise ValueError(f"{label} has ids of shape {ids.shape}, but rows of shape {shape}")
    return ids.reshape(-1), shape[ids.ndim :]


class Backend:
    """Where one call computes, and the kind of array that it returns.

    That is PyTorch on the operands' device if any of them is a tensor, and otherwise NumPy.
    """

    def __init__(self, call: str, *operands: Value) -> None:
        arrays = [each.rows if isinstance(each, RowSparse) else each for each in operands]
        devices = sorted(
            {str(each.device) if is_tensor(each) else "cpu" for each in arrays if each is not None}
        )
        if len(devices) > 1:
            raise ValueError(f"{call}: the operands are on {' and '.join(devices)}, not one device")
        self._device = devices[0] if devices else "cpu"
        if self._device != "cpu" and not self._device.startswith("cuda"):
            raise TypeError(f"{call}: the operands are on {self._device}, not a CPU or a CUDA GPU")
        for each in filter(is_tensor, arrays):
            check_tensor(each, f"{call}: an operand")
        self._torch: Any = sys.modules["torch"] if any(map(is_tensor, arrays)) else None

    def floats(self, value: Value, label: str) -> Value:
        """`value` as a contiguous float32 array, which is copied only if it has to be."""
        if is_tensor(value):
            if value.layout != self._torch.strided:
                raise TypeError(f"{label} must be dense, but has the layout {value.layout}")
            if value.dtype != self._torch.float32:
                raise TypeError(f"{label} holds {value.dtype}; convert it with .float()")
            if value.requires_grad and self._torch.is_grad_enabled():
                raise ValueError(
                    f"{label} requires grad, but kvtrain.ops records nothing for autograd; "
                    "use .detach() or torch.no_grad()"
                )
            return resolved(value).detach().contiguous()
        if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
            raise TypeError(
                f"{label} must be a plain NumPy array or a tensor, not {type(value).__name__}"
            )
        if value.dtype != np.float32:
            raise TypeError(f"{label} holds {value.dtype}; convert it with .astype('float32')")
        return np.require(value, requirements=["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])

    def empty(self, shape: Shape, dtype: str = "float32") -> Value:
        if self._torch is None:
            return np.empty(shape, dtype)
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self._device)

    def export(self, array: Value) -> Value:
        """What the kernels take for a result of `floats` or `empty`."""
        if not is_tensor(array):
            return array
        if array.is_cuda:
            # The kernels run on a stream of their own, which each call waits for in turn.
            self._torch.cuda.current_stream(array.device).synchronize()
        return self._torch.utils.dlpack.to_dlpack(array)

    def export_matrix(self, array: Value, row_shape: Shape) -> Value:
        """`export`, with the last dimensions (`row_shape`) as one and those before as another."""
        rows = math.prod(array.shape[: array.ndim - len(row_shape)])
        return self.export(array.reshape(rows, math.prod(row_shape)))

    def export_indices(self, indices: Ids) -> Value:
        signed = indices.view(np.int64)
        if self._torch is None:
            return signed
        return self.export(self._torch.from_numpy(signed).to(self._device))

    def csr(self, parts: CsrParts, label: str, *, mean: bool = False) -> _core.CsrOperand:
        values = None if parts.values is None else self.export(self.floats(parts.values, label))
        offsets, indices = self.export_indices(parts.offsets), self.export_indices(parts.indices)
        with naming(label):
            return _core.CsrOperand(offsets, indices, values, parts.rows, parts.columns, mean)

    def rows(self, value: Value, count: int | None, label: str) -> tuple[_core.RowsOperand, Shape]:
        """A dense or row-sparse matrix of `count` rows, and the shape of one row."""
        if not isinstance(value, RowSparse):
            array = self.floats(value, label)
            shape = tuple(array.shape)
            if not shape or count not in (None, shape[0]):
                wanted = "rows" if count is None else f"{count} rows"
                raise ValueError(f"{label} must have {wanted}, but has shape {shape}")
            return _core.RowsOperand(self.export_matrix(array, shape[1:])), shape[1:]

        array = self.floats(value.rows, label)
        ids, row_shape = row_ids(value, label)
        if np.any(ids[1:] <= ids[:-1]):
            value = self.coalesce(value, label)
            array, ids = value.rows, as_ids(value.ids, label)
        exported = self.export_matrix(array, row_shape), self.export_indices(ids)
        with naming(label):
            return _core.RowsOperand(*exported, count), row_shape

    def coalesce(self, value: RowSparse, label: str) -> RowSparse:
        array = self.floats(value.rows, label)
        ids, row_shape = row_ids(value, label)
        rows = _core.RowsOperand(self.export_matrix(array, row_shape))
        return self.row_sparse(
            row_shape, lambda allocate: rows.coalesce(self.export_indices(ids), allocate)
        )

    def row_sparse(self, row_shape: Shape, write: Callable[[Any], None]) -> RowSparse:
        """The result of `write(allocate)`, which calls `allocate` once it knows its rows' count."""
        result = RowSparse(None, None)

        def allocate(count: int) -> tuple[Value, Value]:
            result.ids = self.empty((count,), "int64")
            result.rows = self.empty((count, *row_shape))
            return self.export(result.ids), self.export_matrix(result.rows, row_shape)

        write(allocate)
        return result
