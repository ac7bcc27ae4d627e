"""Callers' arrays and ids, checked and brought into the forms that the native store takes."""

import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from kvtrain import _core, gpu
from kvtrain.tensors import check_dense, is_lazy, is_tensor, note_write, resolved

Value: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or anything else with DLPack or the buffer protocol."""

Ids: TypeAlias = npt.NDArray[np.uint64]


@dataclass(eq=False)
class RowSparse:
    """Some rows of a matrix, such as a sparse gradient: `rows[i]` is the row numbered `ids[i]`.

    The rows of repeated ids are summed.
    """

    ids: Value
    rows: Value


class Form(NamedTuple):
    """The shape and type that an array must have, and the key to name if it has not."""

    label: str
    shape: tuple[int, ...]
    dtype: str
    # Only whole values of a dense key can be used where they lie on a GPU.
    dense: bool = False

    def of_rows(self, ids: Ids) -> "Form":
        return self._replace(shape=ids.shape + self.shape[1:])


class Output(NamedTuple):
    """Where a pull writes, and what completes it and gives the caller's result."""

    array: _core.Array
    finish: Callable[[], Value]


def borrow(value: Value, what: str, *, writable: bool = False, dense: bool = False) -> _core.Array:
    """A view of `value`; `what` leads an error's message."""
    if value is None:
        raise TypeError(f"{what} is None, not an array")
    try:
        if is_tensor(value):
            return _borrow_tensor(value, writable, dense)
        return _core.Array(_exported(value), writable, False)
    except (TypeError, ValueError) as error:
        kind = type(value).__name__ + (f" of {value.dtype}" if hasattr(value, "dtype") else "")
        raise type(error)(f"{what} ({kind}) {str(error).strip()}") from None


def _borrow_tensor(value: Value, writable: bool, dense: bool) -> _core.Array:
    check_dense(value, "")
    tensor, stream = resolved(value), None
    if not tensor.is_cpu:
        if dense and gpu.can_stay(tensor):
            stream = gpu.current_stream(tensor)
        else:
            (tensor,) = gpu.to_host([tensor])
    try:
        capsule = sys.modules["torch"].utils.dlpack.to_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"cannot be read: {error}") from None
    return _core.Array(capsule, writable, False, stream)


def _exported(value: Value) -> Value:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, np.generic):
        return np.broadcast_to(value, ())
    ordinal = gpu.ordinal_of(value)
    return value if ordinal is None else gpu.export(value, ordinal)


def checked(array: _core.Array, form: Form, what: str) -> _core.Array:
    if array.dtype != form.dtype:
        raise TypeError(f"{form.label} holds {form.dtype}, but {what} is {array.dtype}")
    if array.shape != form.shape:
        raise ValueError(f"{form.label}: {what} has shape {array.shape}, not {form.shape}")
    return array


def as_input(value: Value, form: Form, what: str) -> _core.Array:
    """One array, or the sum of a list of them."""
    terms = value if isinstance(value, list | tuple) else [value]
    arrays = [
        checked(borrow(term, f"{form.label}: {what}", dense=form.dense), form, what)
        for term in terms
    ]
    if not arrays:
        raise ValueError(f"{form.label}: {what} is an empty list")
    if len(arrays) == 1:
        return arrays[0]
    if all(is_tensor(term) for term in terms):
        # Torch adds 16-bit values as float32.
        stacked = sys.modules["torch"].stack([term.detach().to(terms[0].device) for term in terms])
        return borrow(stacked.sum(0), what, dense=form.dense)
    wide = np.promote_types(form.dtype, np.float32)
    total = functools.reduce(
        operator.add, [to_numpy(term, what).astype(wide, copy=False) for term in terms]
    )
    return borrow(total.astype(form.dtype, copy=False), what)


def as_output(out: Value | None, form: Form) -> Output:
    """`out`, or a new NumPy array. NumPy has no bfloat16, so such values are widened."""
    if out is None and form.dtype == "bfloat16":
        bits = np.empty(form.shape, np.uint16)
        return Output(
            _core.Array(bits, True, True),
            lambda: np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32),
        )
    result: Value = np.empty(form.shape, form.dtype) if out is None else out
    target, what = result, f"{form.label}: the output"
    if is_tensor(result):
        check_dense(result, what)
        if is_lazy(result) or not (result.is_cpu or (form.dense and gpu.can_stay(result))):
            target = gpu.host_buffer(result.shape, result.dtype, like=result)
    array = checked(borrow(target, what, writable=True, dense=form.dense), form, "the output")
    # Now, because nobody may ever wait for the pull.
    if is_tensor(result):
        note_write(result)

    def finish() -> Value:
        if target is not result:
            result.detach().copy_(target, non_blocking=result.is_cuda)
        return result

    return Output(array, finish)


def as_outputs(out: Value | None, form: Form) -> tuple[list[_core.Array], Callable[[], Value]]:
    """As `as_output`, for one array or a list of arrays that all receive the value."""
    if not isinstance(out, list | tuple):
        array, finish = as_output(out, form)
        return [array], finish
    outputs = [as_output(each, form) for each in out]
    if not outputs:
        raise ValueError(f"{form.label}: the output is an empty list")
    return [output.array for output in outputs], lambda: [output.finish() for output in outputs]


def as_row_output(out: Value | None, ids: Ids, form: Form) -> Output:
    """An output whose result is a `RowSparse`: `out` itself, if it is one."""
    result = out if isinstance(out, RowSparse) else RowSparse(None, None)
    rows = as_output(None if out is result else out, form.of_rows(ids))

    def finish() -> RowSparse:
        result.ids, result.rows = ids.view(np.int64), rows.finish()
        return result

    return Output(rows.array, finish)


def as_rows(value: Value) -> RowSparse | None:
    """The rows in a `RowSparse`, a sparse tensor or a list of those; None for other values."""
    if isinstance(value, RowSparse):
        return value
    if is_tensor(value) and value.is_sparse and value.sparse_dim() == 1:
        return RowSparse(value._indices()[0], value._values())
    if not isinstance(value, list | tuple) or not value:
        return None
    parts = [rows for term in value if (rows := as_rows(term)) is not None]
    if len(parts) < len(value):
        return None
    return RowSparse(
        np.concatenate([as_ids(part.ids, "the rows") for part in parts]),
        np.concatenate([to_numpy(part.rows, "the rows") for part in parts]),
    )


def to_numpy(value: Value, what: str = "an array") -> npt.NDArray[Any]:
    if is_tensor(value):
        check_dense(value, what)
        (value,) = gpu.to_host([resolved(value).detach()])
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def as_ids(ids: Value, label: str) -> Ids:
    """Contiguous 64-bit ids in the shape of `ids`. Negative ones keep their bits."""
    if isinstance(ids, list | tuple | range | int):
        # NumPy would make floats of a list that has both negative and very large numbers.
        given = np.array(ids, dtype=object)
        bits = [_bits_of_id(number, label) for number in given.flat]
        return np.array(bits, dtype=np.uint64).reshape(given.shape)
    if is_tensor(ids) and ids.is_floating_point() and ids.numel() > 0:
        raise TypeError(f"{label}: ids must be integers, not {ids.dtype}")
    array = to_numpy(ids, f"{label}: the tensor of ids")
    if array.dtype.kind not in "iu" and array.size > 0:
        raise TypeError(f"{label}: ids must be integers, not {array.dtype}")
    wide = np.uint64 if array.dtype.kind == "u" else np.int64
    return np.asarray(array, dtype=wide, order="C").view(np.uint64)


def _bits_of_id(number: Any, label: str) -> int:
    if isinstance(number, bool) or not isinstance(number, int | np.integer):
        raise TypeError(f"{label}: ids must be integers, not {number!r}")
    if not -(2**63) <= int(number) < 2**64:
        raise ValueError(f"{label}: the id {number} does not fit in 64 bits")
    return int(number) % 2**64
