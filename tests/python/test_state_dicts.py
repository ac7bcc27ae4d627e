"""PyTorch's own ways of saving and copying a model and its optimizer."""

import copy
import functools
import io

import pytest
import torch
import torch_cases as cases
from jobs import run_job
from optimizer_cases import assert_close
from safetensors.torch import load_file
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torch_cases import IDS, batch, flat, joined, loss_of, network

import kvtrain
import kvtrain.torch as kvt
from kvtrain import optim

assert_same = functools.partial(torch.testing.assert_close, atol=0, rtol=0)

# Odd, so that ids spread over all 64 bits and stay distinct.
SPREAD = 0x61C8864680B583EB


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def steps(model, optimizer, batches):
    for x, y in batches:
        optimizer.zero_grad()
        loss_of(model, x, y).backward()
        distributed = isinstance(optimizer, kvt.DistributedOptimizer)
        optimizer.step(**{"weight": len(y)} if distributed else {})


def id_batches(numbers, rank=0):
    """Later steps bring new ids."""
    batches = ((step, *batch(step, rank, ids=True)) for step in numbers)
    return [((x + 5 * step) * SPREAD, y) for step, x, y in batches]


def with_table(kv, table_optimizer=None, name="users", **options):
    model = cases.Lookup(kvt.Embedding(kv, name, 4, table_optimizer, init_scale=0.5))
    inner = torch.optim.Adam(model.parameters(), 0.05)
    return model, kvt.DistributedOptimizer(inner, model, kv, **options)


@pytest.mark.parametrize("name", cases.OPTIMIZERS)
def test_the_state_goes_to_the_plain_optimizer_and_back(kv, name):
    def build(seed):
        # The first weight has several chunks.
        layers = nn.Linear(8, 9000), nn.Tanh(), nn.Linear(9000, 2)
        model = cases.seeded(nn.Sequential(*layers), seed).double()
        return model, cases.in_two_groups(cases.OPTIMIZERS[name], model)

    def run(pair, numbers):
        steps(*pair, [(x.double(), y) for x, y in map(joined, numbers)])

    def carry(source, target):
        for old, new in zip(source, target, strict=True):
            new.load_state_dict(through_a_file(old.state_dict()))

    unbroken, plain, (model, inner) = build(0), build(1), build(0)
    ours = model, kvt.DistributedOptimizer(inner, model, kv)
    assert_close(ours[1].state_dict()["state"], unbroken[1].state_dict()["state"])
    run(unbroken, range(3))
    run(ours, range(3))
    assert_close(inner.state_dict()["state"], unbroken[1].state_dict()["state"])
    carry(ours, plain)
    run(plain, range(3, 6))
    carry(plain, ours)
    run(ours, range(6, 9))
    run(unbroken, range(3, 9))
    assert_close(flat(model), flat(unbroken[0]))


@pytest.mark.parametrize("make", [torch.optim.SparseAdam, torch.optim.Adagrad])
def test_a_sparse_parameters_state_is_whole_and_is_taken_from_before_the_wrapping(kv, make):
    def build():
        model = cases.plain_lookup(torch.linspace(-1, 1, 4 * IDS).view(-1, 4))
        return model, make(model.embedding.parameters(), lr=0.05)

    batches = [batch(step, 0, ids=True) for step in range(6)]
    (twin, plain), (model, inner) = build(), build()
    steps(twin, plain, batches)
    steps(model, inner, batches[:3])
    optimizer = kvt.DistributedOptimizer(inner, model, kv)
    steps(model, optimizer, batches[3:])
    assert_close(optimizer.state_dict()["state"], plain.state_dict()["state"])
    assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize(
    "sides", [("server", "server"), ("server", "worker"), ("worker", "server")]
)
def test_wrapping_an_optimizer_again_carries_its_state_on(sides):
    def worker(kv):
        model = network()
        inner = torch.optim.Adam(model.parameters(), 0.01)
        for first, side in zip((0, 3), sides, strict=True):
            optimizer = kvt.DistributedOptimizer(inner, model, kv, update_on=side)
            steps(model, optimizer, [batch(step, kv.rank) for step in range(first, first + 3)])
        return flat(model)

    model = network()
    steps(model, torch.optim.Adam(model.parameters(), 0.01), map(joined, range(6)))
    assert_close(run_job(worker), [flat(model)] * 2)


@pytest.mark.parametrize("update_on", ["server", "worker"])
@pytest.mark.parametrize("table_optimizer", [None, optim.RowAdagrad(0.1), optim.Ftrl()])
def test_rank_zeros_state_dicts_rewind_all_workers_to_the_same_bits(
    tmp_path, update_on, table_optimizer
):
    def worker(kv):
        model, optimizer = with_table(kv, table_optimizer, update_on=update_on)
        steps(model, optimizer, id_batches(range(3), kv.rank))
        if kv.rank == 0:
            torch.save([model.state_dict(), optimizer.state_dict()], tmp_path / "saved")
        steps(model, optimizer, id_batches(range(3, 6), kv.rank))
        unbroken = copy.deepcopy(model.state_dict())
        steps(model, optimizer, id_batches(range(20, 23), kv.rank))

        values, state = torch.load(tmp_path / "saved")
        optimizer.load_state_dict(state)
        model.load_state_dict(values)
        assert_same(model.state_dict(), values)
        steps(model, optimizer, id_batches(range(3, 6), kv.rank))
        assert_same(model.state_dict(), unbroken)
        return list(values)

    assert run_job(worker)[0] == ["embedding.ids", "embedding.rows", "head.weight", "head.bias"]


@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")
def test_a_new_job_that_loads_before_it_wraps_goes_on_with_the_same_bits(kv):
    model, optimizer = with_table(kv)
    steps(model, optimizer, id_batches(range(3)))
    values, state = through_a_file([model.state_dict(), optimizer.state_dict()])
    steps(model, optimizer, id_batches(range(3, 6)))

    with kvtrain.create("local") as other:
        resumed = cases.Lookup(kvt.Embedding(other, "users", 4, init_scale=0.5))
        inner = torch.optim.Adam(resumed.parameters())
        resumed.load_state_dict(values)
        inner.load_state_dict(state)
        steps(resumed, kvt.DistributedOptimizer(inner, resumed, other), id_batches(range(3, 6)))
        assert_same(resumed.state_dict(), model.state_dict())


def test_an_exported_model_loads_with_its_tables(kv, tmp_path):
    model = cases.Lookup(kvt.Embedding(kv, "users", 4))
    inner = torch.optim.Adam(model.parameters(), 0.05)
    data = torch.utils.data.TensorDataset(*batch(0, 3, ids=True))
    kvt.Trainer(model, inner, nn.CrossEntropyLoss(), kv, tmp_path).fit(data)

    with kvtrain.create("local") as other:
        loaded = cases.Lookup(kvt.Embedding(other, "users", 4))
        loaded.load_state_dict(load_file(tmp_path / "model.safetensors"))
        assert len(loaded.embedding.table) > 0
        assert_same(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({}, r"Missing.*\"ids\", \"rows\""),
        ({"ids": torch.tensor([1, 1]), "rows": torch.ones(2, 4)}, "an id twice"),
        ({"ids": torch.tensor([1.0]), "rows": torch.ones(1, 4)}, "integers"),
        ({"ids": torch.tensor([1]), "rows": torch.ones(1, 5)}, r"shape \(1, 5\), not \(1, 4\)"),
        ({"ids": torch.arange(900), "rows": torch.ones(900, 4)}, "raise max_rows"),
    ],
)
def test_entries_that_do_not_fit_are_named_and_change_nothing(kv, entries, cause):
    table = kvt.Embedding(kv, "t", 4, max_rows=480)
    table.load_state_dict({"ids": torch.tensor([7]), "rows": torch.full((1, 4), 2.0)})
    with pytest.raises(RuntimeError, match=cause):
        table.load_state_dict(entries)
    assert table.state_dict()["rows"].tolist() == [[2] * 4]


def test_another_optimizers_state_is_refused(kv):
    model, optimizer = with_table(kv, optim.Adagrad())
    steps(model, optimizer, id_batches(range(1)))
    _, other = with_table(kv, optim.Adam(), name="items", prefix="other.")
    with pytest.raises(ValueError, match="'items' does not fit: its state has no exp_avg"):
        other.load_state_dict(optimizer.state_dict())


def test_a_table_past_the_size_limit_names_kv_save_and_is_still_saved(kv, tmp_path):
    model, optimizer = with_table(kv, update_on="worker")
    steps(model, optimizer, id_batches(range(2)))
    model.embedding.max_state_dict_bytes = 100
    for call in (model.state_dict, optimizer.state_dict, lambda: copy.deepcopy(model)):
        with pytest.raises(RuntimeError, match=r"table 'users' has \d+ bytes.*kv\.save"):
            call()
    rows = len(model.embedding.table)
    kv.save(tmp_path)
    steps(model, optimizer, id_batches([9]))
    kv.load(tmp_path)
    assert len(model.embedding.table) == rows


@pytest.mark.parametrize(
    "make_copy", [copy.deepcopy, functools.partial(through_a_file, weights_only=False)]
)
def test_a_copy_keeps_the_table_of_its_moment_and_outlives_the_store(make_copy):
    def outputs(model):
        ids = torch.arange(2 * IDS).view(-1, 2) * SPREAD
        with torch.no_grad():
            return model.train()(ids), model.eval()(ids), model.train().state_dict()

    with kvtrain.create("local", seed=5) as kv:
        model, optimizer = with_table(kv)
        steps(model, optimizer, id_batches(range(2)))
        then, kept = copy.deepcopy(outputs(model)), make_copy(model)
        steps(model, optimizer, id_batches(range(2, 4)))
        assert not torch.equal(outputs(model)[0], then[0])
        with pytest.raises(ValueError, match="a copy of table 'users'"):
            kvt.DistributedOptimizer(torch.optim.SGD(kept.parameters()), kept, kv, prefix="kept.")
    assert_same(outputs(kept), then)
    with pytest.raises(
        kvtrain.ClosedError, match="table 'users' was in a store that is now closed"
    ):
        make_copy(model)


@pytest.mark.parametrize(
    "average",
    [
        lambda model: AveragedModel(model).update_parameters(model),
        lambda model: [each.detach().clone() for each in model.parameters()],
        lambda model: [0.9 * each.data for each in model.parameters()],
        lambda model: sum(each.square().sum() for each in model.parameters()).backward(),
    ],
)
def test_what_would_leave_a_table_out_of_the_parameters_is_an_error(kv, average):
    model, _ = with_table(kv)
    with pytest.raises(RuntimeError, match="touched_rows, which stands for a table"):
        average(model)
