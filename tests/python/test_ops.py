import itertools
import re
import sys
import threading
import time
import warnings

import numpy as np
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from jobs import run

import kvtrain
from kvtrain import RowSparse, _core, ops

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
KINDS = ["csr_matrix", "csr_array", "cpu", pytest.param("cuda", marks=needs_gpu)]
DENSE_KINDS = KINDS[1:]


def dense(values, kind):
    return values if kind.startswith("csr") else torch.from_numpy(values).to(kind)


def torch_csr(offsets, indices, values, shape, device="cpu"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch calls its CSR tensors a beta.
        parts = map(torch.as_tensor, (offsets, indices, values))
        return torch.sparse_csr_tensor(*parts, shape, device=device, check_invariants=False)


def sparse(matrix, kind):
    if kind.startswith("csr"):
        return getattr(scipy.sparse, kind)(matrix)
    return torch_csr(matrix.indptr, matrix.indices, matrix.data, matrix.shape, kind)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def random_csr(rows, columns, density):
    return scipy.sparse.csr_array(
        normal(rows, columns) * (np.random.default_rng(1).random((rows, columns)) < density)
    )


def on_host(result, kind):
    if kind.startswith("csr"):
        assert type(result) is np.ndarray
        return result
    assert result.device.type == kind
    return result.cpu().numpy()


def assert_close(result, expected, kind="csr_array"):
    np.testing.assert_allclose(
        on_host(result, kind), np.asarray(expected, np.float32), rtol=0, atol=2e-5, strict=True
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("transpose", [False, True])
def test_products_match_scipy_in_doubles(kind, transpose):
    for shape, density, row_shape, as_rows in itertools.product(
        [(37, 53), (1, 1), (0, 4), (4, 0)], [0, 0.05, 1], [(), (0,), (1,), (16,), (35,)], [0, 1]
    ):
        matrix = random_csr(*shape, density)
        used = matrix.T if transpose else matrix
        right = normal(used.shape[1], *row_shape, seed=2)
        rhs = dense(right, kind)
        if as_rows:
            ids = np.arange(0, len(right), 3)
            rhs = RowSparse(ids, dense(right[ids], kind))
            right[np.arange(len(right)) % 3 != 0] = 0
        expected = used.astype(np.float64) @ right
        assert_close(ops.dot(sparse(matrix, kind), rhs, transpose), expected, kind)
        if transpose:
            result = ops.dot(sparse(matrix, kind), rhs, transpose_a=True, row_sparse=True)
            ids = np.unique(matrix.indices).astype(np.int64)
            np.testing.assert_array_equal(on_host(result.ids, kind), ids, strict=True)
            assert_close(result.rows, expected[ids], kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_unsorted_and_repeated_indices_and_ids_add_up(kind, index_type):
    parts = normal(5), np.array([2, 0, 2, 1, 0], index_type), np.array([0, 3, 3, 5], index_type)
    matrix = scipy.sparse.csr_array(parts, (3, 3))
    ids, rows = np.array([2, 0, 2], index_type), normal(3, 4)
    right = np.zeros((3, 4))
    np.add.at(right, ids, rows)
    rhs = RowSparse(dense(ids, kind), dense(rows, kind))
    assert_close(ops.dot(sparse(matrix, kind), rhs), matrix.toarray() @ right, kind)
    assert_close(ops.dot(sparse(matrix, kind), rhs, True), matrix.toarray().T @ right, kind)
    assert list(matrix.indices) == [2, 0, 2, 1, 0]


def test_any_view_of_a_dense_operand_gives_the_result_of_its_copy():
    matrix, right = random_csr(5, 6, 0.5), normal(6, 6)
    unaligned = np.frombuffer(b" " + right.tobytes(), np.float32, offset=1).reshape(6, 6)
    for view in [right.T, right[::-1, ::2], right[:, 1], np.broadcast_to(right[0], (6, 6))]:
        assert_close(ops.dot(matrix, view), matrix @ view)
    assert_close(ops.dot(matrix, unaligned), matrix @ right)

    tensor = torch.from_numpy(right)
    negated = torch.complex(tensor, tensor).conj().imag
    for view in [tensor.T, tensor[:, 2:], tensor[0].expand(6, 6), negated, torch._neg_view(tensor)]:
        assert_close(ops.dot(matrix, view), matrix @ view.resolve_neg().numpy(), "cpu")
    assert_close(ops.dot(sparse(matrix, "cpu"), right), matrix @ right, "cpu")


def test_a_nan_reaches_only_the_rows_that_use_it():
    right = np.array([np.nan, 1], np.float32)
    assert_close(ops.dot(scipy.sparse.eye_array(2, dtype="f", format="csr"), right), right)


@pytest.mark.parametrize("kind", DENSE_KINDS)
@pytest.mark.parametrize(("mode", "weighted"), [("mean", False), ("sum", False), ("sum", True)])
@pytest.mark.parametrize("offsets", [None, [0, 3, 3, 4], [0, 3, 3, 4, 9]])
def test_embedding_bags_and_their_gradients_match_torch(kind, mode, weighted, offsets):
    ids = np.array([5, 2, 5, 0, 6, 5, 2, 2, 1]).reshape(-1 if offsets else (3, 3))
    table, weights = normal(7, 33), normal(*ids.shape)
    options = {"mode": mode, "include_last_offset": bool(offsets) and offsets[-1] == 9}
    parameter = torch.tensor(table, requires_grad=True)
    expected = F.embedding_bag(
        torch.tensor(ids),
        parameter,
        torch.tensor(offsets) if offsets else None,
        per_sample_weights=torch.tensor(weights) if weighted else None,
        **options,
    )
    gradient = normal(*expected.shape, seed=1)
    expected.backward(torch.tensor(gradient))

    options["per_sample_weights"] = dense(weights, kind) if weighted else None
    used = [0, 1, 2, 5, 6]
    for weight in dense(table, kind), RowSparse(used, dense(table[used], kind)):
        pooled = ops.embedding_bag(dense(ids, kind), weight, offsets, **options)
        assert_close(pooled, expected.detach().numpy(), kind)
    result = ops.embedding_bag_backward(dense(gradient, kind), dense(ids, kind), offsets, **options)
    assert result.ids.tolist() == used
    assert_close(result.rows, parameter.grad[used].numpy(), kind)


def test_a_weighted_mean_divides_by_the_number_of_ids():
    weights = np.array([[1, 3]], np.float32)
    pooled = ops.embedding_bag([[0, 1]], np.eye(2, dtype="f"), per_sample_weights=weights)
    assert_close(pooled, weights / 2)


def test_ids_keep_all_64_bits():
    ids = [-1, 2**53 + 1, 2**53, 2**64 - 1, 2**32 + 2, 2]
    rows = np.arange(6, dtype=np.float32).reshape(6, 1)
    merged = ops.coalesce(RowSparse(ids, rows))
    assert merged.ids.tolist() == [2, 2**32 + 2, 2**53, 2**53 + 1, -1]
    assert_close(merged.rows, [[5], [4], [2], [1], [3]])
    assert_close(ops.embedding_bag([[-1, 2**53, 7]], merged, mode="sum"), [[5]])
    assert ops.embedding_bag_backward(rows[:1], [ids]).ids.tolist() == merged.ids.tolist()


@pytest.mark.parametrize("kind", DENSE_KINDS)
@pytest.mark.parametrize("shape", [(0,), (1,), (50, 40)])
def test_coalesce_matches_numpy(kind, shape):
    ids = np.random.default_rng(0).integers(300, size=shape)
    rows = normal(*shape, 2, 3)
    expected = np.zeros((300, 2, 3))
    np.add.at(expected, ids, rows)
    result = ops.coalesce(RowSparse(dense(ids, kind), dense(rows, kind)))
    assert result.ids.tolist() == np.unique(ids).tolist()
    assert_close(result.rows, expected[np.unique(ids)], kind)
    ops.check_format(result, num_rows=300)


def test_a_linear_model_trains_through_the_store(kv):
    features, truth = random_csr(200, 10, 0.3), normal(10, 1)
    targets = features @ truth
    kv.init("w", np.zeros((10, 1), np.float32), row_sparse=True)
    kv.set_optimizer(kvtrain.optim.SGD(lr=1.0))
    for _ in range(100):
        weights = kv.row_sparse_pull("w", row_ids=features.indices)
        errors = (ops.dot(features, weights) - targets) / 200
        kv.push("w", ops.dot(features, errors, transpose_a=True, row_sparse=True))
    assert_close(kv.pull("w"), truth)


def damaged(**parts):
    matrix = scipy.sparse.csr_array(np.array([[1, 0, 2], [0, 3, 0]], np.float32))
    for name, values in parts.items():
        setattr(matrix, name, np.array(values, getattr(matrix, name).dtype))
    return matrix


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"indptr": [0, 3]}, "there are 2 offsets for 2 rows"),
        ({"indptr": []}, "there are 0 offsets for 2 rows"),
        ({"data": [1]}, "there are 3 indices for 1 values"),
        ({"indptr": [1, 2, 3]}, "the offsets start at 1"),
        ({"indptr": [0, -1, 3]}, "offset -1 is out of range for 3 indices"),
        ({"indptr": [0, 3, 2]}, "the offsets decrease in row 1"),
        ({"indptr": [0, 1, 2]}, "the offsets end at 2"),
        ({"indices": [0, 2, 3]}, "index 3 in row 1 is out of range for size 3"),
        ({"indices": [-2, 2, 1]}, "index -2 in row 0 is out of range"),
    ],
)
def test_a_damaged_matrix_is_refused(parts, message):
    with pytest.raises(ValueError, match=f"dot: lhs: {message}"):
        ops.dot(damaged(**parts), normal(3))
    with pytest.raises(ValueError, match=f"dot: lhs: {message}"):
        ops.dot(damaged(**parts), normal(2), transpose_a=True)
    with pytest.raises(ValueError, match=f"check_format: matrix: {message}"):
        ops.check_format(damaged(**parts))


def test_check_format_wants_sorted_and_unique_indices_of_any_values():
    ops.check_format(damaged().astype(np.float64))
    ops.check_format(sparse(damaged(), "cpu"))
    ops.check_format(RowSparse([3, -1], np.zeros((2, 4))))
    for indices in [2, 0, 1], [2, 2, 1]:
        with pytest.raises(ValueError, match="the indices of row 0 are not sorted and unique"):
            ops.check_format(damaged(indices=indices))
    with pytest.raises(ValueError, match="not sorted and unique at position 2"):
        ops.check_format(RowSparse([1, 3, 3], normal(3, 4)))
    with pytest.raises(ValueError, match="id 3 is out of range for 3 rows"):
        ops.check_format(RowSparse([1, 3], normal(2, 4)), num_rows=3)


CSR, TABLE = damaged(), normal(3, 2)
TENSOR = torch.from_numpy(TABLE)


@pytest.mark.parametrize(
    ("lhs", "rhs", "error", "message"),
    [
        (CSR.T, TABLE, TypeError, "lhs is in csc format"),
        (CSR.toarray(), TABLE, TypeError, "lhs must be a CSR matrix.*not ndarray"),
        (TENSOR.T.to_sparse(), TENSOR, TypeError, "lhs has the layout torch.sparse_coo"),
        (scipy.sparse.csr_array(normal(3)), TABLE, ValueError, "lhs must have 2 dimensions"),
        (torch_csr([[0, 1]], [[0]], [[1.0]], (1, 1, 3)), TABLE, ValueError, "2 dimensions"),
        (torch_csr([0, 1], [3], [1.0], (1, 3)), TABLE, ValueError, "index 3 in row 0"),
        (CSR.astype(float), TABLE, TypeError, r"lhs holds float64; convert it with \.astype"),
        (CSR, TABLE.astype(">f4"), TypeError, "rhs holds >f4"),
        (CSR, TENSOR.bfloat16(), TypeError, "rhs holds torch.bfloat16"),
        (CSR, CSR.T, TypeError, "rhs must be a plain NumPy array or a tensor, not csc_array"),
        (CSR, np.ma.masked_less(TABLE, 0), TypeError, "not MaskedArray"),
        (CSR, None, TypeError, "not NoneType"),
        (CSR, TENSOR.to_sparse(), TypeError, "rhs must be dense"),
        (CSR, TABLE.T, ValueError, r"rhs must have 3 rows, but has shape \(2, 3\)"),
        (CSR, normal(), ValueError, r"rhs must have 3 rows, but has shape \(\)"),
        (CSR, normal(3, 2, 2), ValueError, "rhs must be a matrix or a vector"),
        (CSR, RowSparse([0, 1], TABLE), ValueError, r"ids of shape \(2,\), but rows of shape"),
        (CSR, RowSparse([0, 3, 1], TABLE), ValueError, "rhs: id 3 is out of range for 3 rows"),
        (CSR, RowSparse([0, 1, -1], TABLE), ValueError, "rhs: id -1 is out of range"),
        (CSR, RowSparse(normal(3), TABLE), TypeError, "ids must be integers"),
        (CSR, TENSOR.to("meta"), ValueError, "the operands are on cpu and meta"),
    ],
)
def test_dot_names_what_is_wrong(lhs, rhs, error, message):
    with pytest.raises(error, match=f"^dot: .*{message}"):
        ops.dot(lhs, rhs)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"input": [[0, 3]]}, ValueError, "index 3 in row 0 is out of range for size 3"),
        ({"input": [[0.5]]}, TypeError, "ids must be integers"),
        ({"input": [0, 1]}, ValueError, "a vector with offsets, or a matrix without"),
        ({"offsets": [0]}, ValueError, "a vector with offsets, or a matrix without"),
        ({"input": [0, 1], "offsets": [1]}, ValueError, "the offsets start at 1"),
        ({"input": [0, 1], "offsets": [0, 3]}, ValueError, "offset 3 is out of range"),
        ({"input": [0, 1], "offsets": [[0]]}, ValueError, "offsets must be a vector"),
        ({"input": [], "offsets": [], "include_last_offset": True}, ValueError, "cannot be empty"),
        ({"mode": "max"}, ValueError, "mode must be 'mean' or 'sum', not 'max'"),
        ({"per_sample_weights": normal(2)}, ValueError, r"has shape \(2,\), not \(1, 2\)"),
        ({"weight": TENSOR.to("meta")}, TypeError, "on meta, not a CPU or a CUDA GPU"),
    ],
)
def test_embedding_bag_names_what_is_wrong(arguments, error, message):
    with pytest.raises(error, match=f"^embedding_bag: .*{message}"):
        ops.embedding_bag(**{"input": [[0, 1]], "weight": TABLE} | arguments)


def test_the_other_calls_name_what_is_wrong():
    with pytest.raises(ValueError, match="row_sparse=True needs transpose_a=True"):
        ops.dot(CSR, TABLE, row_sparse=True)
    with pytest.raises(ValueError, match="grad_output must have 2 rows"):
        ops.embedding_bag_backward(TABLE, [[0], [1]])
    with pytest.raises(TypeError, match="must be a RowSparse, not ndarray"):
        ops.coalesce(TABLE)
    with pytest.raises(ValueError, match="num_rows is for a RowSparse"):
        ops.check_format(CSR, 2)


def test_a_tensor_that_requires_grad_is_refused_unless_autograd_is_off():
    operands = [
        (sparse(CSR, "cpu").requires_grad_(), TABLE),
        (CSR, TENSOR.clone().requires_grad_()),
    ]
    for lhs, rhs in operands:
        with pytest.raises(ValueError, match="requires grad"):
            ops.dot(lhs, rhs)
        with torch.no_grad():
            assert_close(ops.dot(lhs, rhs), CSR @ TABLE, "cpu")


def test_other_threads_run_during_a_product():
    ids, table = np.zeros((1, 10_000), np.int64), normal(1, 1000)
    bags = _core.CsrOperand(np.array([0, ids.size]), ids[0], None, 1, 1)
    rows, out = _core.RowsOperand(table), np.empty_like(table)
    started, seen = threading.Event(), []
    thread = threading.Thread(target=lambda: (started.wait(), seen.append(True)))
    thread.start()
    # With this interval the GIL changes hands only where it is released.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        started.set()
        deadline = time.monotonic() + 60
        while not seen and time.monotonic() < deadline:
            bags.multiply(rows, out)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_ops_load_no_scipy_torch_or_second_math_library():
    program = """
import sys, numpy
before = set(open("/proc/self/maps").read().split())
import kvtrain
kvtrain.ops.embedding_bag([[0]], numpy.ones((1, 1), "f"))
print(*set(open("/proc/self/maps").read().split()) - before, *sys.modules, sep="\\n")
"""
    loaded = run(sys.executable, "-c", program).stdout.splitlines()
    assert any("/_core." in name for name in loaded)
    assert not {"scipy", "torch"} & set(loaded)
    assert [name for name in loaded if re.search("lib(dnnl|gomp|openblas)", name)] == []
