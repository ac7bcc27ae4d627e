"""Small training problems, for workers and for one plain PyTorch process to solve alike.

As a script, it is a worker that trains every case and saves its results in the given folder.
"""

import functools
import itertools
import sys

import torch
from torch import nn

import kvtrain
import kvtrain.torch as kvt

STEPS = 50
IDS = 40

OPTIMIZERS = {
    "SGD": functools.partial(torch.optim.SGD, lr=0.1),
    "SGD momentum": functools.partial(torch.optim.SGD, lr=0.05, momentum=0.9, dampening=0.1),
    "SGD nesterov": functools.partial(torch.optim.SGD, lr=0.05, momentum=0.9, nesterov=True),
    "SGD maximize": functools.partial(torch.optim.SGD, lr=0.001, maximize=True),
    "Adam": functools.partial(torch.optim.Adam, lr=0.01, betas=(0.8, 0.99)),
    "Adam amsgrad": functools.partial(torch.optim.Adam, lr=0.01, amsgrad=True),
    "Adam decoupled": functools.partial(torch.optim.Adam, lr=0.01, decoupled_weight_decay=True),
    "AdamW": functools.partial(torch.optim.AdamW, lr=0.01),
    "Adagrad": functools.partial(torch.optim.Adagrad, lr=0.05),
    "Adagrad decay": functools.partial(
        torch.optim.Adagrad, lr=0.05, lr_decay=0.01, initial_accumulator_value=0.1
    ),
    "RMSprop": functools.partial(torch.optim.RMSprop, lr=0.003),
    "RMSprop centered": functools.partial(
        torch.optim.RMSprop, lr=0.001, centered=True, momentum=0.5
    ),
}

TABLE_OPTIMIZERS = {
    "Adagrad": (kvtrain.optim.Adagrad(lr=0.1), functools.partial(torch.optim.Adagrad, lr=0.1)),
    "SparseAdam": (kvtrain.optim.Adam(lr=0.02), functools.partial(torch.optim.SparseAdam, lr=0.02)),
}


def seeded(model, seed):
    """Threads share torch's own generator, so it cannot be used."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3, generator=generator)
    return model


def network(seed=0):
    return seeded(nn.Sequential(nn.Linear(8, 160), nn.Tanh(), nn.Linear(160, 2)), seed)


class Lookup(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding
        self.head = seeded(nn.Linear(4, 2), 0)

    def forward(self, ids):
        return self.head(self.embedding(ids).tanh().sum(1))


class Slopes(torch.autograd.Function):
    """A loss whose gradients are multiples of the parameters, at the cost of one operator."""

    @staticmethod
    def forward(context, factor, *parameters):
        context.factor = factor
        context.save_for_backward(*parameters)
        return parameters[0].sum()

    @staticmethod
    def backward(context, _):
        return None, *torch._foreach_mul(context.saved_tensors, context.factor)


def many_tensors(count=161):
    """Small and large, of every type, and some with their channels last."""
    generator = torch.Generator().manual_seed(0)
    shapes = itertools.chain([(300, 300), (0,)], itertools.cycle([(16, 8, 3, 3), (16,), (40, 30)]))
    types = itertools.cycle([torch.float32] * 4 + [torch.bfloat16, torch.float16, torch.float64])
    tensors = [torch.randn(next(shapes), generator=generator).to(next(types)) for _ in range(count)]
    return nn.ParameterList(
        each.contiguous(memory_format=torch.channels_last) if each.dim() == 4 else each
        for each in tensors
    )


def batch(step, rank, ids=False):
    """Workers' batches differ in size."""
    generator = torch.Generator().manual_seed(1000 * step + rank)
    size = 5 + 6 * rank
    x = (
        torch.randint(IDS, (size, 2), generator=generator)
        if ids
        else torch.randn(size, 8, generator=generator)
    )
    return x, torch.randint(2, (size,), generator=generator)


def joined(step, ranks=(0, 1), ids=False):
    return [
        torch.cat(parts) for parts in zip(*(batch(step, rank, ids) for rank in ranks), strict=True)
    ]


def loss_of(model, x, y):
    return nn.functional.cross_entropy(model(x), y)


def in_two_groups(make, model):
    optimizer = make(
        [{"params": model[0].parameters(), "weight_decay": 0.01}, {"params": model[2].parameters()}]
    )
    optimizer.param_groups[1]["lr"] /= 2
    return optimizer


def train(model, optimizers, batch_at, steps=STEPS, before_step=lambda weight: None):
    """Returns the dense parameters after each step."""
    schedulers = [torch.optim.lr_scheduler.CosineAnnealingLR(each, STEPS) for each in optimizers]
    history = []
    for step in range(steps):
        x, y = batch_at(step)
        model.zero_grad()
        loss_of(model, x, y).backward()
        before_step(len(y))
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            distributed = isinstance(optimizer, kvt.DistributedOptimizer)
            optimizer.step(**{"weight": len(y)} if distributed else {})
            scheduler.step()
        history.append(flat(model))
    return torch.stack(history)


def flat(model):
    named = model.named_parameters()
    return torch.cat([each.detach().flatten() for name, each in named if "embedding" not in name])


def plain_lookup(rows):
    return Lookup(
        nn.Embedding.from_pretrained(torch.as_tensor(rows).clone(), freeze=False, sparse=True)
    )


def _work(kv):
    results = {}
    for name, make in OPTIMIZERS.items():
        model = network(seed=kv.rank)
        optimizer = kvt.DistributedOptimizer(in_two_groups(make, model), model, kv, prefix=name)
        results[name] = train(model, [optimizer], functools.partial(batch, rank=kv.rank))
    for name, (on_servers, _) in TABLE_OPTIMIZERS.items():
        key = f"table {name}"
        model = Lookup(kvt.Embedding(kv, key, 4, on_servers, init_scale=0.5))
        first = model.embedding.table.pull(range(IDS), out=torch.empty(IDS, 4))
        optimizer = kvt.DistributedOptimizer(
            torch.optim.SGD(model.parameters(), 0.1), model, kv, prefix=key
        )
        history = train(model, [optimizer], functools.partial(batch, rank=kv.rank, ids=True))
        results[key] = first, history, model.embedding.table.pull(range(IDS), out=first.clone())
    return results


if __name__ == "__main__":
    with kvtrain.create() as store:
        torch.save(_work(store), f"{sys.argv[1]}/{store.rank}.pt")
