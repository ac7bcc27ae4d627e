import copy
import functools
import pickle

import pytest
import torch
import torch_cases as cases
from jobs import run_job
from optimizer_cases import assert_close
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch_cases import batch, joined

import kvtrain.torch as kvt


@pytest.mark.parametrize("update_on", ["server", "worker"])
@pytest.mark.parametrize("make", [torch.optim.Adagrad, torch.optim.SparseAdam])
def test_a_sparse_embedding_travels_as_rows(update_on, make):
    rows = torch.randn(200_000, 4, generator=torch.Generator().manual_seed(0))

    def worker(kv):
        model = cases.plain_lookup(rows + kv.rank)
        model.head.requires_grad_(False)
        optimizer = kvt.DistributedOptimizer(
            make(model.embedding.parameters(), lr=0.05), model, kv, update_on=update_on
        )
        kv.barrier()
        before = kv.stats()
        cases.train(model, [optimizer], functools.partial(batch, rank=kv.rank, ids=True), steps=10)
        moved = sum(kv.stats()[name] - before[name] for name in ("bytes_pushed", "bytes_pulled"))
        return moved, model.embedding.weight.detach()

    model = cases.plain_lookup(rows)
    optimizer = make(model.embedding.parameters(), lr=0.05)
    cases.train(model, [optimizer], functools.partial(joined, ids=True), steps=10)
    for moved, trained in run_job(worker):
        assert moved < rows.nbytes / 10
        assert_close(trained, model.embedding.weight.detach())


class Shifted(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids + 1)


class Bare(nn.Module):
    def __init__(self, rows, width, sparse):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(rows, width))

    def forward(self, ids):
        return nn.functional.embedding(ids, self.weight, sparse=True)


@pytest.mark.parametrize("kind", [nn.Embedding, Shifted, Bare])
def test_every_kind_of_sparse_lookup_matches_torch_and_can_be_pickled(kind):
    def trained(wrap, batch_at):
        model = cases.seeded(cases.Lookup(kind(cases.IDS + 1, 4, sparse=True)), 0)
        optimizer = wrap(torch.optim.SparseAdam(model.embedding.parameters(), 0.05), model)
        cases.train(model, [optimizer], functools.partial(batch_at, ids=True), steps=5)
        return pickle.loads(pickle.dumps(model)).embedding.weight.detach()

    def worker(kv):
        return trained(
            functools.partial(kvt.DistributedOptimizer, kv=kv),
            functools.partial(batch, rank=kv.rank),
        )

    assert_close(run_job(worker)[0], trained(lambda optimizer, model: optimizer, joined))


@pytest.mark.parametrize("update_on", ["server", "worker"])
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_a_moving_average_and_a_copy_follow_every_workers_rows(update_on, momentum):
    def trained(wrap, batch_at):
        model = cases.plain_lookup(torch.linspace(-1, 1, 4 * cases.IDS).view(-1, 4))
        optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1, momentum=momentum), model)
        average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5))
        optimizer.register_step_post_hook(lambda *_: average.update_parameters(model))
        cases.train(model, [optimizer], functools.partial(batch_at, ids=True), steps=6)
        return average.module.state_dict(), copy.deepcopy(model).state_dict()

    def worker(kv):
        wrap = functools.partial(kvt.DistributedOptimizer, kv=kv, update_on=update_on)
        return trained(wrap, functools.partial(batch, rank=kv.rank))

    for result in run_job(worker):
        assert_close(result, trained(lambda optimizer, model: optimizer, joined))


def test_an_asynchronous_step_brings_the_rows_that_others_have_changed():
    def worker(kv):
        model = nn.Embedding.from_pretrained(torch.ones(5000, 2), freeze=False, sparse=True)
        optimizer = kvt.DistributedOptimizer(torch.optim.SGD(model.parameters(), 1), model, kv)
        # Rank 1's steps change more rows than the servers remember.
        for turn, ids in [
            (1, [7]),
            (0, [8]),
            *((1, range(i, i + 99)) for i in range(99, 4900, 99)),
        ]:
            if kv.rank == turn:
                optimizer.zero_grad()
                model(torch.tensor(ids)).sum().backward()
                optimizer.step()
                assert model.weight[7].tolist() == [0, 0]
            kv.barrier()
        optimizer.zero_grad()
        optimizer.step()
        return int((model.weight[:, 0] == 0).sum())

    assert run_job(worker, type="dist_async") == [2 + 49 * 99] * 2
