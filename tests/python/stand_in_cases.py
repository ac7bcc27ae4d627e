"""Trains on the CPU and on the stand-in's GPUs, and prints what test_stand_in.py checks."""

import itertools
import json

import stand_in_gpus as gpus
import torch
from jobs import run_job
from torch_cases import Slopes, many_tensors

import kvtrain.torch as kvt

STEPS = 2


def train(kv, name, on_gpu, count=161, before_step=lambda model: None, **options):
    """Returns the parameters, and the counts of the last step with its backward pass."""
    model = many_tensors(count)
    for parameter in model if on_gpu else []:
        gpus.move(parameter, kv.rank)
    inner = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, foreach=True)
    optimizer = kvt.DistributedOptimizer(inner, model, kv, prefix=f"{name} {on_gpu}.", **options)
    for step in range(STEPS):
        before = gpus.counts(kv.rank)
        optimizer.zero_grad()
        Slopes.apply(0.5 + kv.rank + step, *model).backward()
        before_step(model)
        optimizer.step()
        counts = gpus.counts(kv.rank) - before
    assert all(each.is_cuda == each.grad.is_cuda == on_gpu for each in model)
    return [each.detach().cpu() for each in model], counts


def compare(kv, name, **options):
    expected, _ = train(kv, name, False, **options)
    with gpus.Operators():
        values, counts = train(kv, name, True, **options)
    moved = not torch.equal(values[0], many_tensors(1)[0])
    return {"equal": moved and all(map(torch.equal, values, expected)), **counts}


def refusal(kv, name, **options):
    try:
        with gpus.Operators():
            train(kv, name, True, 5, lambda model: model[3].grad.data.neg_(), **options)
    except RuntimeError as error:
        return str(error)
    return ""


def store_calls(kv):
    """Whether the store's own calls give the right values, and the counts of one on many keys."""
    with gpus.Operators():
        values = [gpus.move(each.detach(), kv.rank) for each in many_tensors(40)]
        keys = [f"plain {index}" for index in range(len(values))]
        kv.init(keys, values)
        sums = [torch.empty_like(each) for each in values]
        before = gpus.counts(kv.rank)
        kv.pushpull(keys, values, sums)
        counts = gpus.counts(kv.rank) - before
        equal = all(torch.equal(total, 2 * each) for total, each in zip(sums, values, strict=True))
    return {"equal": equal, **counts}


def lookups(kv, on_gpu):
    """Returns a table's rows after some steps of 26 tables, and the counts of the last lookup."""
    names = [f"{on_gpu} {index}" for index in range(26)]
    model = kvt.EmbeddingBagCollection(kv, dict.fromkeys(names, 4), init="zeros")
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.5), model, kv)
    features = {name: torch.arange(6).view(3, 2) + kv.rank for name in names}
    for tensor in [model.touched_rows, *features.values()] if on_gpu else []:
        gpus.move(tensor, kv.rank)
    for _ in range(STEPS):
        optimizer.zero_grad()
        before = gpus.counts(kv.rank)
        outputs = list(model(features).values())
        counts = gpus.counts(kv.rank) - before
        assert outputs[0].is_cuda == on_gpu
        (torch.cat(outputs) - 1).square().mean().backward()
        optimizer.step()
    return model.tables[names[-1]].contents().rows, counts


def compare_lookups(kv):
    expected, _ = lookups(kv, False)
    with gpus.Operators():
        rows, counts = lookups(kv, True)
    return {"equal": bool(expected.all() and abs(rows - expected).max() < 1e-6), **counts}


def work(kv):
    results = {}
    for update_on, compression, overlap in itertools.product(
        ["server", "worker"], [None, "2bit-auto"], [False, True]
    ):
        name = f"{update_on} {compression} {overlap}"
        results[name] = compare(
            kv, name, update_on=update_on, compression=compression, overlap=overlap
        )
    for side in ("server", "worker"):
        options = {"update_on": side, "compression": "bf16", "max_grad_norm": 1.0}
        results[f"{side} clipped"] = compare(kv, f"{side} clipped", count=30, **options)
    results["clamped"] = compare(
        kv, "clamped", count=5, before_step=lambda model: model[2].data.clamp_(-0.1, 0.1)
    )
    results["edited"] = [refusal(kv, f"edited {each}", overlap=each) for each in (False, True)]
    results["lookups"] = compare_lookups(kv)
    results["store"] = store_calls(kv)
    return results


def work_on_the_wrong_stream(kv):
    gpus.reported_stream.handle = gpus.new_stream(kv.rank)
    with gpus.Operators():
        train(kv, "wrong", True, count=5)


if __name__ == "__main__":
    report = {"workers": run_job(work), "faults": gpus.take_faults()}
    run_job(work_on_the_wrong_stream, workers=1)
    print(json.dumps(report | {"faults on the wrong stream": gpus.take_faults()}))
