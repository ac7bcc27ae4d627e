"""What the tests of DistributedOptimizer share."""

import functools

import pytest
import torch
from torch_cases import flat, loss_of, network

import kvtrain.torch as kvt

assert_close = functools.partial(torch.testing.assert_close, atol=1e-5, rtol=0)

every_way = pytest.mark.parametrize(
    "way",
    [
        {"update_on": side, "overlap": overlap}
        for side in ("server", "worker")
        for overlap in (False, True)
    ],
    ids=["server", "server-overlap", "worker", "worker-overlap"],
)


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.01)


def distributed(model, kv, make=sgd, **options):
    return kvt.DistributedOptimizer(make(model), model, kv, **options)


def plain_steps(batches, make=sgd):
    model = network()
    optimizer = make(model)
    for x, y in batches:
        optimizer.zero_grad()
        loss_of(model, x, y).backward()
        optimizer.step()
    return flat(model)
