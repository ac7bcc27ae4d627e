import functools

import pytest
import torch
import torch_cases as cases
from jobs import run_job
from optimizer_cases import assert_close, distributed, every_way
from torch import nn
from torch_cases import IDS, batch, flat, joined, loss_of, network

import kvtrain.torch as kvt

MAX_NORM = 0.7


class Mixed(nn.Module):
    """Has a table or what stands for it, a sparse parameter and dense ones."""

    def __init__(self, table):
        super().__init__()
        self.table = table
        self.rows = cases.seeded(nn.Embedding(IDS, 4, sparse=isinstance(table, kvt.Embedding)), 1)
        self.head = network()

    def forward(self, ids):
        return self.head(torch.cat([self.table(ids[:, 0]), self.rows(ids[:, 1])], dim=1))


def ranks_at(step, workers):
    """Rank 0 runs out of data first."""
    return [rank for rank in range(workers) if step < 6 or rank == workers - 1]


@every_way
@pytest.mark.parametrize("workers", [1, 3])
def test_max_grad_norm_clips_as_one_process_clips_the_joined_batch(way, workers):
    def worker(kv):
        model = Mixed(kvt.Embedding(kv, "t", 4, init_scale=0.5))
        first = model.table.table.pull(range(IDS), out=torch.empty(IDS, 4))
        inner = torch.optim.SGD(model.parameters(), 0.2)
        optimizer = kvt.DistributedOptimizer(inner, model, kv, max_grad_norm=MAX_NORM, **way)
        scaler, norms = torch.amp.GradScaler("cpu"), []
        for step in (step for step in range(8) if kv.rank in ranks_at(step, workers)):
            x, y = batch(step, kv.rank, ids=True)
            optimizer.zero_grad()
            scaler.scale(loss_of(model, x, y) * (0.05 if step == 2 else 1)).backward()
            scaler.step(optimizer, weight=len(y))
            scaler.update()
            norms.append(optimizer.grad_norm)
        optimizer.join()
        last = model.table.table.pull(range(IDS), out=first.clone())
        return first, norms, (last, model.rows.weight.detach(), flat(model.head))

    results = run_job(worker, workers=workers)
    model = Mixed(nn.Embedding.from_pretrained(results[0][0], freeze=False))
    optimizer, norms = torch.optim.SGD(model.parameters(), 0.2), []
    for step in range(8):
        optimizer.zero_grad()
        loss = loss_of(model, *joined(step, ranks_at(step, workers), ids=True))
        (loss * (0.05 if step == 2 else 1)).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM).item())
        optimizer.step()
    assert norms[2] < MAX_NORM < norms[0]
    assert results[-1][1] == pytest.approx(norms, rel=1e-4)
    for _, _, values in results:
        assert_close(values, (model.table.weight, model.rows.weight, flat(model.head)))


@pytest.mark.parametrize("store", ["dist_sync", "dist_async"])
def test_a_compressed_or_asynchronous_step_is_no_longer_than_max_grad_norm(store):
    def worker(kv):
        model = network()
        inner = torch.optim.SGD(model.parameters(), 1)
        compression = "2bit-auto" if store == "dist_sync" else None
        optimizer = kvt.DistributedOptimizer(inner, model, kv, compression, max_grad_norm=0.01)
        if kv.rank == 0 or store == "dist_sync":
            loss_of(model, *batch(0, kv.rank)).backward()
            optimizer.step()
        optimizer.join()
        return (flat(model) - flat(network())).norm().item()

    assert run_job(worker, type=store) == pytest.approx([0.01, 0.01], rel=1e-3)


@pytest.mark.parametrize("update_on", ["server", "worker"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda model: nn.utils.clip_grad_norm_(model.head.parameters(), 1e9),
        lambda model: nn.utils.clip_grad_value_(model.table.parameters(), 1e-4),
        lambda model: model.head[0].weight.grad.data.clamp_(-1e-4, 1e-4),
        lambda model: setattr(model.head[0].bias, "grad", model.head[0].bias.grad.sign()),
    ],
)
def test_clipping_before_the_step_stops_at_once_and_names_max_grad_norm(update_on, edit):
    def worker(kv):
        model = Mixed(kvt.Embedding(kv, "t", 4))
        optimizer = distributed(model, kv, update_on=update_on)
        loss_of(model, *batch(0, kv.rank, ids=True)).backward()
        edit(model)
        before = kv.stats().pushes
        with pytest.raises(RuntimeError, match=r"max_grad_norm=.*clip_per_worker=True"):
            optimizer.step()
        assert kv.stats().pushes == before

    run_job(worker)


def test_clip_per_worker_gives_the_mean_of_clipped_gradients():
    def clipped_gradient(model, rank):
        loss_of(model, *batch(0, rank)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        return torch.cat([each.grad.flatten() for each in model.parameters()])

    def worker(kv):
        model = network()
        make = functools.partial(torch.optim.SGD, model.parameters(), 1)
        optimizer = kvt.DistributedOptimizer(make(), model, kv, clip_per_worker=True)
        clipped_gradient(model, kv.rank)
        optimizer.step()
        return flat(model)

    mean = (clipped_gradient(network(), 0) + clipped_gradient(network(), 1)) / 2
    assert_close(run_job(worker)[0], flat(network()) - mean)


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_unscaling_and_dropping_gradients_are_no_clipping(update_on):
    def worker(kv, clips):
        model = Mixed(kvt.Embedding(kv, "t", 4))
        inner = torch.optim.SGD(model.parameters(), 0.1)
        optimizer = kvt.DistributedOptimizer(inner, model, kv, update_on=update_on)
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(loss_of(model, *batch(0, kv.rank, ids=True))).backward()
        model.head[0].zero_grad(set_to_none=False)
        model.head[2].zero_grad()
        scaler.unscale_(optimizer)
        if clips:
            nn.utils.clip_grad_norm_(model.table.parameters(), 1)
        scaler.step(optimizer)
        return len(model.table.table)

    assert run_job(functools.partial(worker, clips=False))[0] > 0
    with pytest.raises(RuntimeError, match="max_grad_norm="):
        run_job(functools.partial(worker, clips=True))
