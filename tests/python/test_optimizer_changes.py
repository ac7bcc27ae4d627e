"""What a script does to its parameters between steps."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
import torch_cases as cases
from jobs import run_job
from optimizer_cases import assert_close, distributed, plain_steps, sgd
from torch import nn
from torch_cases import IDS, batch, flat, joined, network

import kvtrain.torch as kvt

both_sides = pytest.mark.parametrize("update_on", ["server", "worker"])


def workers_and_plain(trained, ids=False, **options):
    """Each worker's result of trained(wrap, batch_at), and that of one plain process."""

    def worker(kv):
        wrap = functools.partial(kvt.DistributedOptimizer, kv=kv, **options)
        return trained(wrap, functools.partial(batch, rank=kv.rank, ids=ids))

    plain = trained(lambda optimizer, model: optimizer, functools.partial(joined, ids=ids))
    return run_job(worker), plain


@both_sides
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.load_state_dict(network(1).state_dict()),
        lambda model: model[0].weight.data.clamp_(-0.1, 0.1),
    ],
)
def test_a_change_on_every_worker_holds_and_keeps_the_optimizers_state(update_on, change):
    def trained(wrap, batch_at):
        model = network()
        inner = sgd(model)
        inner.register_step_post_hook(lambda *_: change(model))
        optimizer = wrap(inner, model)
        cases.train(model, [optimizer], batch_at, steps=4)
        getattr(optimizer, "join", lambda: None)()
        return flat(model), optimizer.state_dict()["state"]

    results, plain = workers_and_plain(trained, update_on=update_on)
    assert_close(results, [plain, plain])


@both_sides
def test_workers_that_change_a_parameter_differently_are_stopped(update_on):
    def worker(kv):
        model = network()
        optimizer = distributed(model, kv, update_on=update_on)
        with torch.no_grad():
            model[2].bias += kv.rank
        with pytest.raises(RuntimeError, match="changed their parameters in different ways"):
            optimizer.step()

    run_job(worker)


@both_sides
def test_one_worker_may_try_other_values_and_put_its_own_back(update_on):
    def worker(kv):
        model = network()
        optimizer = distributed(model, kv, update_on=update_on)

        def try_others(*_):
            own = copy.deepcopy(model.state_dict())
            for values in (network(1).state_dict(), own) if kv.rank == 0 else ():
                model.load_state_dict(values)

        optimizer.register_step_post_hook(try_others)
        for step in range(3):
            x, y = batch(step, kv.rank)
            optimizer.zero_grad()
            cases.loss_of(model, x, y).backward()
            optimizer.step(weight=len(y))
        return flat(model)

    assert_close(run_job(worker), [plain_steps(map(joined, range(3)))] * 2)


def test_an_asynchronous_change_takes_effect_at_a_join_and_is_refused_at_a_step():
    def worker(kv):
        model = network()
        optimizer = distributed(model, kv)
        model.load_state_dict(network(1).state_dict())
        with pytest.raises(RuntimeError, match=r"'0.weight' was changed.*call join\(\)"):
            optimizer.step()
        optimizer.join()
        optimizer.step()
        return flat(model)

    assert torch.equal(run_job(worker, type="dist_async")[1], flat(network(1)))


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 2 * super().forward((ids + 1) % IDS)


@both_sides
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", [nn.Embedding, Scaled])
def test_max_norm_matches_torch(update_on, sparse, kind):
    def trained(wrap, batch_at):
        embedding = kind(IDS, 4, max_norm=0.7, norm_type=1.5, sparse=sparse)
        model = cases.seeded(cases.Lookup(embedding), 0)
        optimizer = wrap(torch.optim.Adagrad(model.parameters(), 0.1), model)
        cases.train(model, [optimizer], batch_at, steps=6)
        return model.state_dict()

    results, plain = workers_and_plain(trained, ids=True, update_on=update_on)
    assert_close(results, [plain, plain])


def test_max_norm_keeps_compressed_workers_together():
    def worker(kv):
        model = cases.seeded(cases.Lookup(nn.Embedding(40_000, 4, max_norm=0.1)), 0)
        optimizer = distributed(model, kv, compression="2bit-auto")
        for step in range(4):
            x, y = batch(step, kv.rank, ids=True)
            optimizer.zero_grad()
            cases.loss_of(model, 999 * x, y).backward()
            optimizer.step()
        return model.embedding.weight.detach()

    first, second = run_job(worker)
    assert torch.equal(first, second)
    assert first[999 * batch(0, 1, ids=True)[0]].norm(dim=-1).max() < 0.15


@both_sides
def test_a_tables_max_norm_matches_torchs(update_on):
    def worker(kv):
        model = cases.Lookup(kvt.Embedding(kv, "t", 4, init_scale=0.5, max_norm=0.8))
        first = model.embedding.table.pull(range(IDS), out=torch.empty(IDS, 4))
        inner = torch.optim.SGD(model.parameters(), 0.5)
        optimizer = kvt.DistributedOptimizer(inner, model, kv, update_on=update_on)
        cases.train(model, [optimizer], functools.partial(batch, rank=kv.rank, ids=True), steps=6)
        return first, model.embedding.table.pull(range(IDS), out=first.clone())

    first, last = run_job(worker)[0]
    twin = cases.Lookup(nn.Embedding.from_pretrained(first, freeze=False, max_norm=0.8))
    plain = torch.optim.SGD(twin.parameters(), 0.5)
    cases.train(twin, [plain], functools.partial(joined, ids=True), steps=6)
    assert_close(last, twin.embedding.weight.detach())


def test_normalising_a_sparse_parameter_through_data_matches_torch():
    def trained(wrap, batch_at):
        model = cases.seeded(cases.Lookup(nn.Embedding(IDS, 4, sparse=True)), 0)
        optimizer = wrap(torch.optim.SGD(model.parameters(), 0.5), model)
        weight = model.embedding.weight
        optimizer.register_step_post_hook(lambda *_: weight.data.copy_(F.normalize(weight.data)))
        cases.train(model, [optimizer], batch_at, steps=5)
        return model.state_dict()

    results, plain = workers_and_plain(trained, ids=True)
    assert_close(results, [plain, plain])


def test_a_late_change_through_data_to_a_large_sparse_parameter_is_an_error(kv):
    model = nn.Embedding.from_pretrained(torch.zeros(300_000, 8), freeze=False, sparse=True)
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(model.parameters(), 1), model, kv)

    def steps():
        for step in range(4):
            optimizer.zero_grad()
            model(torch.tensor([step])).sum().backward()
            optimizer.step()

    steps()
    model.weight.data[99] += 0.3
    with pytest.raises(RuntimeError, match=r"through \.data.*no_grad"):
        steps()


@pytest.mark.parametrize("change", [torch.Tensor.neg_, lambda values: values.mul_(2)])
def test_a_change_of_only_signs_or_exponents_is_seen(kv, change):
    model = nn.ParameterList([torch.ones(512)])
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(model.parameters(), 1), model, kv)
    optimizer.step()
    expected = change(model[0].data).clone()
    optimizer.step()
    assert torch.equal(model[0], expected)


def test_a_large_step_ends_though_workers_have_frozen_different_parameters():
    def worker(kv):
        model = nn.ParameterList(torch.zeros(3 << 20) for _ in range(5))
        optimizer = kvt.DistributedOptimizer(torch.optim.SGD(model.parameters(), 1), model, kv)
        model[kv.rank].requires_grad_(False)
        for _ in range(2):
            optimizer.zero_grad()
            sum(each.sum() for each in model).backward()
            optimizer.step()
        optimizer.join()
        return [each.unique().tolist() for each in model]

    assert run_job(worker) == [[[-1], [-1], [-2], [-2], [-2]]] * 2
