import functools

import pytest
import torch
import torch_cases as cases
from jobs import run_job
from torch import nn
from torch_cases import IDS, batch, loss_of

import kvtrain.torch as kvt
from kvtrain import optim

assert_close = functools.partial(torch.testing.assert_close, atol=1e-5, rtol=0)


def rows_of(module):
    return torch.from_numpy(module.table.pull(range(IDS)))


def with_twin(kv, **options):
    """A model with a table and its optimizer, and the same in plain PyTorch."""
    model = cases.Lookup(kvt.Embedding(kv, "t", 4, init_scale=0.5))
    twin = cases.Lookup(nn.Embedding.from_pretrained(rows_of(model.embedding), freeze=False))
    optimizer = kvt.DistributedOptimizer(
        torch.optim.SGD(model.parameters(), 0.5), model, kv, **options
    )
    return (model, optimizer), (twin, torch.optim.SGD(twin.parameters(), 0.5))


def backward(model, step, scaler=None):
    loss = loss_of(model, *batch(step, 0, ids=True))
    (scaler.scale(loss) if scaler else loss).backward()


def accumulated(model, optimizer):
    backward(model, 0)
    backward(model, 1)
    optimizer.step()


def zeroed(model, optimizer):
    for step, zero in enumerate(
        [optimizer.zero_grad, model.zero_grad, lambda: model.zero_grad(False)]
    ):
        backward(model, step)
        zero()
    backward(model, 5)
    optimizer.step()


def clipped(model, optimizer):
    backward(model, 0)
    nn.utils.clip_grad_value_(model.parameters(), 0.02)
    assert nn.utils.clip_grad_norm_(model.parameters(), 0.05) > 0.05
    optimizer.step()


def scaled(model, optimizer):
    scaler = torch.amp.GradScaler("cpu")
    for step in range(2):
        optimizer.zero_grad()
        backward(model, step, scaler)
        if step:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()


@pytest.mark.parametrize("update_on", ["server", "worker"])
@pytest.mark.parametrize("steps", [accumulated, zeroed, clipped, scaled])
def test_table_gradients_are_treated_like_any_others(kv, steps, update_on):
    (model, optimizer), (twin, plain) = with_twin(kv, update_on=update_on)
    first = rows_of(model.embedding)
    steps(model, optimizer)
    steps(twin, plain)
    assert not torch.equal(rows_of(model.embedding), first)
    assert_close(rows_of(model.embedding), twin.embedding.weight.detach())
    assert_close(cases.flat(model), cases.flat(twin))


def test_an_overflow_in_a_table_alone_skips_the_step(kv):
    table = kvt.Embedding(kv, "t", 2, optim.SGD(lr=1))
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(table.parameters()), table, kv)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    scaler.scale(table(torch.tensor([1])).sum() * 1e38).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (scaler.get_scale(), len(table.table)) == (512, 0)


def test_global_clipping_reaches_tables_and_keeps_the_workers_together():
    def worker(kv):
        (model, optimizer), (twin, plain) = with_twin(kv, update_on="worker")
        x, y = batch(0, kv.rank, ids=True)
        loss_of(model, x, y).backward()
        optimizer.synchronize(weight=len(y))
        loss_of(twin, *cases.joined(0, ids=True)).backward()
        norms = [nn.utils.clip_grad_norm_(each.parameters(), 0.05) for each in (model, twin)]
        optimizer.step()
        plain.step()
        assert_close(*norms)
        assert_close(rows_of(model.embedding), twin.embedding.weight.detach())
        return cases.flat(model)

    assert torch.equal(*run_job(worker))


def test_a_table_that_no_group_lists_is_stepped_at_its_own_rate_and_the_first_groups_schedule(kv):
    model = cases.Lookup(kvt.Embedding(kv, "t", 4, optim.SGD(lr=1), init="zeros"))
    inner = torch.optim.Adam(model.head.parameters(), 1e-3)
    scheduler = torch.optim.lr_scheduler.LambdaLR(inner, lambda step: step / 4)
    optimizer = kvt.DistributedOptimizer(inner, model, kv)
    for _ in range(3):
        model.embedding(torch.tensor([7])).sum().backward()
        optimizer.step()
        scheduler.step()
    assert model.embedding.table.pull(7).tolist() == [-0.75] * 4


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("offsets", [None, torch.tensor([0, 3, 3, 4])])
def test_a_bag_matches_torchs(kv, mode, offsets):
    bag = kvt.EmbeddingBag(kv, "t", 4, mode=mode, padding_idx=2, init_scale=1)
    twin = nn.EmbeddingBag.from_pretrained(rows_of(bag), freeze=False, mode=mode, padding_idx=2)
    ids = torch.tensor([5, 2, 5, 2, 9, 1])
    ids = ids.view(2, 3) if offsets is None else ids
    weights = torch.arange(6.0).view_as(ids) if mode == "sum" else None
    outputs = [each(ids, offsets, per_sample_weights=weights) for each in (bag, twin)]
    assert_close(*outputs)

    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (bag, twin)]
    optimizers[0] = kvt.DistributedOptimizer(optimizers[0], bag, kv)
    for output, optimizer in zip(outputs, optimizers, strict=True):
        output.square().sum().backward()
        optimizer.step()
    assert_close(rows_of(bag), twin.weight.detach())
    assert bag.table.contents().ids.tolist() == [1, 5, 9]


def test_the_padding_row_is_zeros_and_is_not_stored(kv):
    table = kvt.Embedding(kv, "t", 2, padding_idx=2**64 - 1)
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(table.parameters()), table, kv)
    output = table(torch.tensor([2**64 - 1, 2**53 + 1], dtype=torch.uint64))
    assert output.any(dim=1).tolist() == [False, True]
    output.sum().backward()
    optimizer.step()
    assert table.table.contents().ids.tolist() == [2**53 + 1]


def test_evaluation_creates_no_rows(kv):
    (model, optimizer), _ = with_twin(kv)
    model.eval()
    backward(model, 0)
    optimizer.step()
    assert not model.embedding(torch.tensor([1, 2])).any()
    assert len(model.embedding.table) == 0


def test_a_table_that_nothing_steps_is_an_error_unless_it_is_frozen(kv):
    model = cases.Lookup(kvt.Embedding(kv, "users", 4))
    with pytest.raises(RuntimeError, match="nothing steps table 'users'"):
        backward(model, 0)
    model.embedding.requires_grad_(False)
    backward(model, 0)
    assert model.head.weight.grad.any()


def test_a_table_follows_the_models_type(kv):
    model = cases.Lookup(kvt.Embedding(kv, "t", 4)).double()
    model.load_state_dict(model.state_dict())
    assert model(torch.zeros(0, 2, dtype=torch.int32)).dtype == torch.float64
    with pytest.raises(RuntimeError, match=r"Unexpected.*embedding\.weight"):
        model.load_state_dict(model.state_dict() | {"embedding.weight": torch.ones(1, 4)})
    with pytest.raises(TypeError, match=r"table 't'.*float32"):
        model(torch.zeros(1, 2))


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_optimizers_the_one_that_lists_a_table_steps_it(kv, order):
    model = cases.Lookup(kvt.Embedding(kv, "t", 4, init="zeros"))
    inner = [
        torch.optim.SGD(model.embedding.parameters(), 1),
        torch.optim.SGD(model.head.parameters(), 0.001),
    ]
    optimizers = [kvt.DistributedOptimizer(each, model, kv) for each in inner[::order]]
    model.embedding(torch.tensor([7])).sum().backward()
    for optimizer in optimizers:
        optimizer.step()
    assert model.embedding.table.pull(7).tolist() == [-1] * 4
    assert len(inner[1].param_groups[0]["params"]) == 2


def test_a_cyclic_schedule_never_takes_a_table_past_its_own_rate(kv):
    table = kvt.Embedding(kv, "t", 1, optim.SGD(lr=1), init="zeros")
    inner = torch.optim.SGD(table.parameters())
    scheduler = torch.optim.lr_scheduler.CyclicLR(inner, 0.001, 0.1, step_size_up=1)
    optimizer = kvt.DistributedOptimizer(inner, table, kv)
    for step in range(4):
        table(torch.tensor([step])).sum().backward()
        optimizer.step()
        scheduler.step()
    assert table.table.pull(range(4)).flatten().tolist() == pytest.approx([-1, -1, -0.01, -1])


def test_clipping_values_after_synchronize_is_refused_for_a_table(kv):
    (model, optimizer), _ = with_twin(kv, update_on="worker")
    backward(model, 0)
    optimizer.synchronize()
    nn.utils.clip_grad_value_(model.parameters(), 1e-4)
    with pytest.raises(RuntimeError, match=r"table 't'.*clip_gradient"):
        optimizer.step()


def test_a_second_module_of_a_table_keeps_its_optimizer(kv):
    kv.table("t", 1, optim.SGD(lr=1), init="zeros")
    table = kvt.Embedding(kv, "t", 1, init="zeros")
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(table.parameters(), 0.001), table, kv)
    table(torch.tensor([3])).sum().backward()
    optimizer.step()
    assert table.table.pull([3]).tolist() == [[-1]]
