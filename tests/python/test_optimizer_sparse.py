import functools
import pickle

import pytest
import torch
import torch_cases as cases
from jobs import run_job
from optimizer_cases import assert_close
from torch import nn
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
        return moved, model.state_dict()["embedding.weight"]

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
        model.state_dict()
        return pickle.loads(pickle.dumps(model)).embedding.weight.detach()

    def worker(kv):
        return trained(
            functools.partial(kvt.DistributedOptimizer, kv=kv),
            functools.partial(batch, rank=kv.rank),
        )

    assert_close(run_job(worker)[0], trained(lambda optimizer, model: optimizer, joined))
