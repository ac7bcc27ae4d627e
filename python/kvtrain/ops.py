"""Sparse matrix products and embedding bags, with the kernels that the built-in models use.

Sparse matrices are SciPy's `csr_matrix` and `csr_array`, PyTorch's `torch.sparse_csr` tensors, and
`kvtrain.RowSparse`. Dense ones are NumPy arrays and PyTorch tensors. A result is a tensor if any
operand that holds values is one, and otherwise a NumPy array.

Values must be float32, and indices may be integers of any width. Nothing is recorded for autograd.
The functions need no store, release the GIL, and sum in a fixed order, so that results repeat.
"""

from typing import Literal

import numpy as np

from kvtrain import _core
from kvtrain.arguments import whole_number
from kvtrain.operands import Backend, CsrParts, as_indices, naming, row_ids
from kvtrain.values import RowSparse, Value

__all__ = ["check_format", "coalesce", "dot", "embedding_bag", "embedding_bag_backward"]


def dot(lhs: Value, rhs: Value, transpose_a: bool = False, *, row_sparse: bool = False) -> Value:
    """Multiplies a CSR matrix, or its transpose, by a dense or row-sparse matrix or vector.

    Args:
        lhs: A CSR matrix of SciPy or PyTorch. A row's indices may be unsorted, and the values of
            repeated ones add up.
        rhs: A dense matrix or vector, or a `RowSparse` whose missing rows are zeros.
        transpose_a: Computes `lhs.T @ rhs` instead of `lhs @ rhs`.
        row_sparse: With `transpose_a`, returns only the rows for the columns of `lhs` that have
            entries. That is a linear layer's gradient, in the form that `KVStore.push` takes.

    Returns:
        The dense product or, with `row_sparse`, a `RowSparse` with sorted, unique int64 ids.

    Raises:
        TypeError: An operand has another format, or values that are not float32.
        ValueError: The shapes do not match, an index is out of range, or a tensor requires grad.
    """
    if row_sparse and not transpose_a:
        raise ValueError("dot: row_sparse=True needs transpose_a=True")
    backend = Backend("dot", lhs, rhs)
    matrix = backend.csr(CsrParts.of(lhs, "dot: lhs"), "dot: lhs")
    outer, inner = reversed(lhs.shape) if transpose_a else lhs.shape
    right, row_shape = backend.rows(rhs, inner, "dot: rhs")
    if len(row_shape) > 1:
        raise ValueError(f"dot: rhs must be a matrix or a vector, but its rows are {row_shape}")

    if row_sparse:
        return backend.row_sparse(
            row_shape, lambda allocate: matrix.multiply_transposed_to_row_sparse(right, allocate)
        )
    product = backend.empty((outer, *row_shape))
    multiply = matrix.multiply_transposed if transpose_a else matrix.multiply
    multiply(right, backend.export_matrix(product, row_shape))
    return product


def embedding_bag(
    input: Value,
    weight: Value,
    offsets: Value | None = None,
    *,
    mode: Literal["mean", "sum"] = "mean",
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
) -> Value:
    """Averages or sums the embeddings of each bag of ids, as `torch.nn.functional.embedding_bag`.

    Args:
        input: The ids: a matrix with a bag in each row, or a vector that `offsets` cuts into bags.
        weight: The embeddings: a dense matrix with a row for each id, or a `RowSparse`. The ids of
            a `RowSparse` may be any 64-bit integers, and an id that it lacks has zeros.
        offsets: Where each bag starts in a vector of ids. The first must be 0.
        mode: "mean" divides each bag's sum by its number of ids. An empty bag gives zeros.
        per_sample_weights: A factor for each id, in the shape of `input`.
        include_last_offset: `offsets` ends with the number of ids, as a CSR matrix's do.

    Returns:
        A dense matrix with a row for each bag.

    Raises:
        TypeError: The ids are not integers, or values are not float32.
        ValueError: The shapes do not match, an id or an offset is out of range, or a tensor
            requires grad.
    """
    call = "embedding_bag"
    backend = Backend(call, weight, per_sample_weights)
    embeddings, row_shape = backend.rows(weight, None, f"{call}: weight")
    parts = _bags(call, backend, input, offsets, per_sample_weights, include_last_offset)
    if not isinstance(weight, RowSparse):
        parts = parts._replace(columns=len(weight))
    bags = backend.csr(parts, f"{call}: input", mean=_is_mean(call, mode))
    pooled = backend.empty((parts.rows, *row_shape))
    bags.multiply(embeddings, backend.export_matrix(pooled, row_shape))
    return pooled


def embedding_bag_backward(
    grad_output: Value,
    input: Value,
    offsets: Value | None = None,
    *,
    mode: Literal["mean", "sum"] = "mean",
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
) -> RowSparse:
    """Computes the gradient of `embedding_bag`'s `weight`, for the ids that the bags hold.

    Args:
        grad_output: The gradient of `embedding_bag`'s result, with a row for each bag.
        input: The ids that `embedding_bag` was given.
        offsets: The offsets that it was given.
        mode: The mode that it was given.
        per_sample_weights: The factors that it was given.
        include_last_offset: Whether `offsets` ends with the number of ids.

    Returns:
        A `RowSparse` with unique int64 ids, in the order of `coalesce`.

    Raises:
        TypeError: The ids are not integers, or values are not float32.
        ValueError: The shapes do not match, an offset is out of range, or a tensor requires grad.
    """
    call = "embedding_bag_backward"
    backend = Backend(call, grad_output, per_sample_weights)
    parts = _bags(call, backend, input, offsets, per_sample_weights, include_last_offset)
    bags = backend.csr(parts, f"{call}: input", mean=_is_mean(call, mode))
    gradient, row_shape = backend.rows(grad_output, parts.rows, f"{call}: grad_output")
    return backend.row_sparse(
        row_shape, lambda allocate: bags.multiply_transposed_to_row_sparse(gradient, allocate)
    )


def coalesce(value: RowSparse) -> RowSparse:
    """Sorts the rows of a `RowSparse` by id, and sums those of repeated ids.

    Args:
        value: Its ids may have any shape, which the shape of its rows starts with.

    Returns:
        A new `RowSparse` with a vector of unique int64 ids. They are sorted as unsigned numbers, so
        negative ones come last.

    Raises:
        TypeError: The ids are not integers, or the rows are not float32.
        ValueError: The shapes do not match, or a tensor requires grad.
    """
    if not isinstance(value, RowSparse):
        raise TypeError(f"coalesce: value must be a RowSparse, not {type(value).__name__}")
    return Backend("coalesce", value).coalesce(value, "coalesce: value")


def check_format(matrix: Value, num_rows: int | None = None) -> None:
    """Checks that a sparse matrix is canonical: its indices are in range, sorted and unique.

    The other functions of `kvtrain.ops` check the ranges themselves, and accept any order.

    Args:
        matrix: A CSR matrix of SciPy or PyTorch, or a `RowSparse`, with values of any type.
        num_rows: For a `RowSparse`, the number of rows of the whole matrix. Without it, any 64-bit
            id is in range.

    Raises:
        TypeError: The matrix has another format.
        ValueError: It is not canonical. The message names the first fault.
    """
    label = "check_format: matrix"
    if isinstance(matrix, RowSparse):
        ids, _ = row_ids(matrix, label)
        if num_rows is not None:
            num_rows = whole_number("num_rows", num_rows, 0, 2**64 - 1)
        with naming(label):
            _core.RowsOperand(np.empty((len(ids), 0), np.float32), ids.view(np.int64), num_rows)
        return
    if num_rows is not None:
        raise ValueError("check_format: num_rows is for a RowSparse; a CSR matrix has a shape")
    offsets, indices, values, rows, columns = CsrParts.of(matrix, label)
    zeros = np.zeros(len(values), np.float32)
    with naming(label):
        _core.CsrOperand(
            offsets.view(np.int64), indices.view(np.int64), zeros, rows, columns, canonical=True
        )


def _is_mean(call: str, mode: str) -> bool:
    if mode not in ("mean", "sum"):
        raise ValueError(f"{call}: mode must be 'mean' or 'sum', not {mode!r}")
    return mode == "mean"


def _bags(
    call: str,
    backend: Backend,
    input: Value,
    offsets: Value | None,
    weights: Value | None,
    include_last_offset: bool,
) -> CsrParts:
    """Bags of ids as a CSR matrix with a row for each bag."""
    ids = as_indices(input, f"{call}: input")
    if ids.ndim != (2 if offsets is None else 1):
        raise ValueError(
            f"{call}: input must be a vector with offsets, or a matrix without; "
            f"it has shape {ids.shape}"
        )
    if offsets is None:
        starts = np.arange(len(ids) + 1, dtype=np.uint64) * np.uint64(ids.shape[1])
    else:
        starts = as_indices(offsets, f"{call}: offsets")
        if starts.ndim != 1:
            raise ValueError(f"{call}: offsets must be a vector, but has shape {starts.shape}")
        if not include_last_offset:
            starts = np.append(starts, np.uint64(ids.size))
        elif starts.size == 0:
            raise ValueError(f"{call}: with include_last_offset, offsets cannot be empty")
    if weights is not None:
        weights = backend.floats(weights, f"{call}: per_sample_weights")
        if tuple(weights.shape) != ids.shape:
            raise ValueError(
                f"{call}: per_sample_weights has shape {tuple(weights.shape)}, not {ids.shape}"
            )
        weights = weights.reshape(ids.size)
    return CsrParts(starts, ids.reshape(-1), weights, len(starts) - 1, None)
