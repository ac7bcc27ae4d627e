import array
import gc
import tracemalloc

import numpy as np
import pytest
import torch
from jobs import run_job
from numpy.testing import assert_array_equal

import kvtrain
from kvtrain import optim

ADD = optim.SGD(lr=1, rescale_grad=-1)


def floats(*values):
    return np.array(values, np.float32)


class OnlyDLPack:
    def __init__(self, values):
        self._values = values

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()


def test_a_round_sums_the_workers_pushes_and_keeps_rank_zeros_first_value():
    def worker(kv):
        first = kv.broadcast("w", floats(10 + kv.rank))
        kv.push("w", floats(1 + kv.rank))
        return kv.rank, kv.num_workers, kv.type, kv.restarted, first[0], kv.pull("w")[0]

    expected = [(rank, 3, "dist_sync", False, 10, 6) for rank in range(3)]
    assert run_job(worker, workers=3, type="dist_device_sync") == expected


def test_weights_give_the_mean_and_no_gradient_adds_its_weight():
    def worker(kv):
        kv.init("w", floats(0))
        return kv.pushpull("w", floats(8) if kv.rank else None, weight=1 + 2 * kv.rank)[0]

    assert run_job(worker) == [6, 6]


@pytest.mark.parametrize("options", [{"type": "dist_async"}, {"type": "dist_ssp", "staleness": 1}])
def test_asynchronous_stores_apply_every_push(options):
    def worker(kv):
        kv.set_optimizer(ADD)
        kv.init("w", floats(0))
        for _ in range(20):
            kv.pushpull("w", floats(1))
        kv.barrier()
        return kv.pull("w")[0]

    assert run_job(worker, **options) == [40, 40]


def test_lists_of_keys_take_lists_and_a_list_for_one_key_is_summed(kv):
    kv.init(["a", 7], [floats(0, 0), floats(0)])
    kv.push(["a", np.int64(7)], [[floats(1, 2), torch.tensor([10.0, 20.0])], floats(3)])
    a, seven = kv.pull(["a", "7"])
    assert_array_equal(a, [11, 22])
    assert_array_equal(seven, [3])

    gradients = [torch.ones(2), torch.full((2,), 2.0)]
    kv.pushpull("a", gradients)
    assert [each.tolist() for each in gradients] == [[3, 3], [3, 3]]


@pytest.mark.parametrize("make", [np.float16, lambda values: torch.tensor(values).half()])
def test_a_list_of_16_bit_values_is_summed_in_32_bits(kv, make):
    kv.init("w", make([0.0]))
    kv.push("w", [make([6e4]), make([6e4]), make([-6e4])])
    assert kv.pull("w")[0] == 6e4


def test_pushpull_overwrites_the_gradient_unless_it_has_an_output(kv):
    kv.set_optimizer(optim.SGD(lr=0.5))
    kv.init("w", floats(4))
    gradient, out = floats(2), floats(0)
    assert kv.pushpull("w", gradient, out=out) is out
    assert (gradient[0], out[0]) == (2, 3)
    assert kv.pushpull("w", gradient) is gradient
    assert gradient[0] == 2
    kv.set_learning_rate(2)
    future = kv.pushpull_async("w", gradient, out=out)
    gradient[0] = 1000
    assert future.wait() is future.wait() is out
    assert future.done()
    assert out[0] == -2


def test_settings_for_some_keys_leave_the_others_alone(kv):
    kv.init(["a", "b"], [floats(1), floats(1)])
    kv.set_optimizer(optim.SGD(lr=1, clip_gradient=2), keys=["a"])
    kv.set_optimizer(optim.SGD(lr=100), keys=[])
    assert [each[0] for each in kv.pushpull(["a", "b"], [floats(5), floats(5)])] == [-1, 5]


def test_two_bit_sends_its_thresholds_and_keeps_the_rest(kv):
    kv.set_gradient_compression({"type": "2bit", "pos_threshold": 2, "neg_threshold": -1})
    kv.init("w", floats(0, 0, 0))
    assert_array_equal(kv.pushpull("w", floats(3, -1.5, 1)), [2, -1, 0])
    assert_array_equal(kv.pushpull("w", floats(1, -0.5, 1)), [2, -1, 2])


def test_a_threshold_that_sends_nothing_is_logged(kv, caplog):
    kv.set_gradient_compression({"type": "2bit", "threshold": 1e6})
    kv.init("w", floats(0))
    for _ in range(50):
        kv.push("w", floats(1))
    assert "key 'w'" in caplog.text


@pytest.mark.parametrize(("codec", "ratio"), [("2bit-auto", 14), ("topk", 75)])
def test_stats_show_what_compression_saves(kv, codec, ratio):
    values = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    kv.init("w", values)
    kv.set_gradient_compression(codec)
    before = kv.stats()
    kv.pushpull("w", values)
    after = kv.stats()
    assert 0 < after.bytes_pushed - before["bytes_pushed"] < values.nbytes / ratio
    assert 0 < dict(after)["bytes_pulled"] - before.bytes_pulled < values.nbytes / ratio


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (4, 0, 2)])
def test_every_type_and_shape_round_trips(kv, dtype, shape):
    value = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    out = torch.nn.Parameter(torch.empty_like(value))
    assert torch.equal(kv.broadcast("w", value, out=out), value)
    pulled = kv.pull("w")
    assert isinstance(pulled, np.ndarray)
    assert_array_equal(pulled, value.double().numpy(), strict=False)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1, ::-1, ::-1],
        lambda x: x[:, 1:, ::2],
        lambda x: x[:, 1, 1],
        lambda x: x[:1, :, 2:3],
        lambda x: torch.from_numpy(x).permute(1, 2, 0),
    ],
)
def test_views_that_are_not_contiguous_are_read_and_written_in_place(kv, view):
    source = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    assert_array_equal(kv.broadcast("w", view(source)), view(source))
    target, expected = np.full_like(source, -1), np.full_like(source, -1)
    view(expected)[...] = view(source)
    kv.pull("w", out=view(target))
    assert_array_equal(target, expected)


def test_dlpack_buffers_and_read_only_arrays_are_values(kv):
    kv.init("w", array.array("f", [1, 2]))
    out = floats(0, 0)
    kv.pull("w", out=OnlyDLPack(out))
    assert_array_equal(out, [1, 2])
    kv.push("w", [OnlyDLPack(out), np.broadcast_to(np.float32(5), (2,))])
    assert_array_equal(kv.pull("w"), [6, 7])
    assert kv.broadcast("scalar", np.float32(3)) == 3


def test_python_makes_no_copy_of_an_array(kv):
    values = np.ones(1_000_000, np.float32)
    kv.init("w", values)
    tracemalloc.start()
    kv.pushpull("w", values)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < values.nbytes / 100


def test_workers_may_drop_futures_of_keys_that_they_take_in_opposite_orders():
    def worker(kv):
        keys = ["a", "b"][:: -1 if kv.rank else 1]
        for key in keys:
            kv.init(key, np.zeros(100_000))
        for key in keys:
            kv.pushpull_async(key, np.ones(100_000))
            gc.collect()
        return [value.min() for value in kv.pull(keys)]

    assert run_job(worker) == [[2, 2], [2, 2]]


def test_two_local_stores_stay_apart(kv):
    with kvtrain.create("local") as other:
        assert (other.type, other.rank, other.num_workers) == ("local", 0, 1)
        assert kv.broadcast("w", floats(1)) == 1
        assert other.broadcast("w", floats(2)) == 2


def test_row_sparse_keys_take_and_give_some_rows(kv):
    kv.set_optimizer(ADD)
    kv.init("e", np.zeros((6, 2), np.float32), row_sparse=True)
    kv.push("e", kvtrain.RowSparse([5, 2, 5], floats([1, 1], [2, 2], [3, 3])))
    kv.push("e", [torch.tensor([[1.0, 0.0]] + [[0.0, 0.0]] * 5).to_sparse(1)] * 2)

    pulled = kv.row_sparse_pull("e", row_ids=torch.tensor([[5, 0], [5, 2]]))
    assert_array_equal(pulled.ids, np.array([0, 2, 5]), strict=True)
    assert_array_equal(pulled.rows, [[2, 0], [2, 2], [4, 4]])
    out = torch.empty(1, 2)
    assert kv.row_sparse_pull("e", out=out, row_ids=[2, 2]).rows is out
    assert kv.row_sparse_pull("e", out=pulled, row_ids=[]) is pulled
    assert pulled.rows.shape == (0, 2)
    assert kv.pull("e").sum() == 14


def test_a_tables_ids_keep_all_their_bits(kv):
    ids = [0, 2, 2**24 + 1, 2**32 + 2, 2**53 + 1, 2**64 - 1]
    table = kv.table("t", dim=1, optimizer=ADD, init="zeros")
    table.push(ids, floats(1, 2, 3, 4, 5, 6)[:, None])
    assert len(table) == 6
    assert table.pull(np.array(ids, np.uint64).reshape(2, 3)).tolist() == [
        [[1], [2], [3]],
        [[4], [5], [6]],
    ]
    for minus_one in (np.int32([-1]), torch.tensor([-1]), [-1]):
        assert table.pull(minus_one).tolist() == [[6]]
    assert table.pull(2**53).tolist() == [0]
    assert table.contents().ids.tolist() == [-1, *ids[:-1]]


def test_a_pull_stores_no_rows(kv):
    table = kv.table("t", dim=64, init="uniform", init_scale=0.5)
    assert 0.25 < np.abs(table.pull([1, 2])).max() <= 0.5
    assert not table.pull([1, 2], create=False).any()
    assert len(table) == 0
    assert table


def test_a_table_admits_expires_and_evicts_rows(kv):
    gated = kv.table("gated", 1, ADD, init="zeros", min_count=2, ttl_steps=2)
    sizes = []
    for ids in ([1], [1], [], []):
        gated.push(ids, np.ones((len(ids), 1), np.float32))
        sizes.append(len(gated))
    assert sizes == [0, 1, 1, 0]

    bounded = kv.table("bounded", 16, ADD, compression="2bit-auto", max_rows=480)
    bounded.push(range(5000), np.ones((5000, 16), np.float32))
    assert len(bounded) == 480
    assert kv.stats().bytes_saved == 5000 * (64 - 6)
