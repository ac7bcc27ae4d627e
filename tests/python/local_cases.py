"""A model of several fragments, and its training with local steps."""

import torch
import torch_cases as cases
from torch import nn

import kvtrain.torch as kvt

PERIOD = 8


def wide(seed=0):
    """It has 4 fragments, which cut through its second layer."""
    layers = [nn.Linear(8, 370), nn.Tanh(), nn.Linear(370, 370), nn.Tanh(), nn.Linear(370, 2)]
    model = cases.seeded(nn.Sequential(*layers), seed)
    model[2].weight.data /= 10
    return model


def wrapped(kv, model, make=None, **options):
    inner = (make or (lambda each: torch.optim.Adam(each, 1e-3)))(model.parameters())
    return kvt.DistributedOptimizer(inner, model, kv, **{"local_steps": PERIOD} | options)


def train(optimizer, steps, ids=False):
    """`steps` are the numbers of the batches."""
    for step in steps:
        x, y = cases.batch(step, optimizer.kv.rank, ids)
        optimizer.zero_grad()
        cases.loss_of(optimizer.model, x, y).backward()
        optimizer.step(weight=len(y))


def assert_same(a, b):
    torch.testing.assert_close(a, b, atol=0, rtol=0)
