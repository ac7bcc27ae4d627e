import contextlib
import copy
import functools

import pytest
import torch
import torch_cases as cases
from jobs import run_job
from optimizer_cases import assert_close, distributed, every_way, plain_steps, sgd
from torch import nn
from torch_cases import batch, flat, joined, loss_of, network

import kvtrain.torch as kvt


@every_way
def test_workers_with_10_7_and_0_batches_match_one_process_that_weights_by_examples(way):
    counts = [0, 10, 7]

    def schedule(optimizer):
        return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=31)

    def worker(kv):
        model = network(seed=kv.rank)
        optimizer = distributed(model, kv, **way)
        scheduler = schedule(optimizer)
        for epoch in range(3):
            for step in range(counts[kv.rank]):
                x, y = batch(10 * epoch + step, kv.rank)
                optimizer.zero_grad()
                loss_of(model, x, y).backward()
                optimizer.step(weight=len(y))
                scheduler.step()
            optimizer.join()
        return flat(model), optimizer.optimizer.state_dict()["state"]

    model = network()
    optimizer = sgd(model)
    scheduler = schedule(optimizer)
    for step in range(30):
        optimizer.zero_grad()
        loss_of(model, *joined(step, [1, 2] if step % 10 < 7 else [1])).backward()
        optimizer.step()
        scheduler.step()

    results = run_job(worker, workers=3)
    for result in results:
        torch.testing.assert_close(result, results[0], atol=0, rtol=0)
    assert_close(results[0][0], flat(model))
    if way["update_on"] == "worker":
        assert_close(results[0][1], optimizer.state_dict()["state"])


@every_way
def test_accumulated_gradients_make_one_round(way):
    def worker(kv):
        model = network()
        optimizer = distributed(model, kv, **way)
        for step in range(0, 10, 2):
            optimizer.zero_grad()
            with optimizer.no_sync() if way["overlap"] else contextlib.nullcontext():
                (loss_of(model, *batch(step, kv.rank)) / 2).backward()
            x, y = batch(step + 1, kv.rank)
            (loss_of(model, x, y) / 2).backward()
            optimizer.step(weight=2 * len(y))
        return flat(model)

    pairs = [
        map(torch.cat, zip(joined(step), joined(step + 1), strict=True)) for step in range(0, 10, 2)
    ]
    assert_close(run_job(worker)[1], plain_steps(pairs))


@every_way
def test_a_parameter_that_no_worker_used_gets_no_momentum_step_and_no_decay(way):
    def worker(kv):
        model = nn.ParameterDict({name: torch.ones(1) for name in ("by all", "by one", "once")})
        optimizer = distributed(model, kv, **way)
        for step in range(3):
            optimizer.zero_grad()
            used = ["by all"] + ["by one", "by one"] * kv.rank + ["once"] * (step == 0)
            sum(model[name] for name in used).backward()
            optimizer.step()
        return {name: value.item() for name, value in model.items()}

    for values in run_job(worker):
        assert values["once"] == pytest.approx(1 - 0.05 * 1.01)
        assert values["by one"] == values["by all"] < 0.8


@every_way
def test_batch_norm_starts_from_rank_zero_and_ends_as_the_busiest_workers(way):
    def worker(kv):
        model = cases.seeded(nn.Sequential(nn.Linear(8, 2), nn.BatchNorm1d(2)), kv.rank)
        model[1].running_mean.fill_(5 + kv.rank)
        model[1].bias.requires_grad_(False)
        optimizer = distributed(model, kv, **way)
        start = copy.deepcopy(model.state_dict())
        cases.train(model, [optimizer], functools.partial(batch, rank=kv.rank), steps=2 + kv.rank)
        own_mean = model[1].running_mean.clone()
        optimizer.join()
        return start, own_mean, model.state_dict()

    (start, mean, end), (other_start, other_mean, other_end) = run_job(worker)
    torch.testing.assert_close((start, end), (other_start, other_end), atol=0, rtol=0)
    assert start["1.running_mean"].tolist() == [5, 5]
    assert not torch.equal(mean, other_mean)
    assert torch.equal(end["1.running_mean"], other_mean)
    assert end["1.num_batches_tracked"] == 3


def test_synchronize_lets_any_optimizer_clip_the_mean():
    def trained(model, optimizer, batch_at, synchronize):
        def clip(weight):
            synchronize(weight=weight)
            assert nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.1

        return cases.train(model, [optimizer], batch_at, steps=10, before_step=clip)

    def worker(kv):
        model = network(seed=kv.rank)
        optimizer = kvt.DistributedOptimizer(
            torch.optim.Adadelta(model.parameters()), model, kv, update_on="worker"
        )
        return trained(
            model, optimizer, functools.partial(batch, rank=kv.rank), optimizer.synchronize
        )

    model = network()
    expected = trained(model, torch.optim.Adadelta(model.parameters()), joined, lambda weight: None)
    assert_close(run_job(worker)[1], expected)


def test_a_closure_is_averaged_each_time_that_lbfgs_calls_it():
    def trained(wrap, x, y, **options):
        model = cases.seeded(nn.Linear(8, 2), 0).double()
        optimizer = wrap(
            torch.optim.LBFGS(model.parameters(), max_iter=4, line_search_fn="strong_wolfe"), model
        )

        def closure():
            optimizer.zero_grad()
            loss = loss_of(model, x.double(), y)
            loss.backward()
            return loss

        optimizer.step(closure, **options)
        return flat(model)

    def worker(kv):
        x, y = batch(0, kv.rank)
        return trained(
            functools.partial(kvt.DistributedOptimizer, kv=kv, update_on="worker"),
            x,
            y,
            weight=len(y),
        )

    assert_close(run_job(worker)[0], trained(lambda optimizer, model: optimizer, *joined(0)))


@pytest.mark.parametrize("store", ["dist_async", "dist_ssp"])
def test_asynchronous_workers_agree_after_a_join(store):
    def worker(kv):
        model = network(seed=kv.rank)
        optimizer = distributed(model, kv, lambda model: torch.optim.SGD(model.parameters(), 0.05))
        cases.train(model, [optimizer], lambda step: batch(0, 0), steps=10 + 5 * kv.rank)
        optimizer.join()
        return loss_of(model, *batch(0, 0)).item(), flat(model)

    (loss, values), (_, other_values) = run_job(worker, type=store)
    assert torch.equal(values, other_values)
    assert loss < loss_of(network(), *batch(0, 0)).item() / 4


def test_keys_are_the_state_dicts_names_and_thawed_parameters_join_in(kv):
    model = network()
    model[0].requires_grad_(False)
    inner = torch.optim.SGD(model[0].parameters(), 0.1)
    optimizer = kvt.DistributedOptimizer(inner, model, kv)
    optimizer.add_param_group({"params": model[2].parameters()})
    model[0].requires_grad_(True)
    loss_of(model, *batch(0, 0)).backward()
    optimizer.step()
    assert isinstance(optimizer, torch.optim.Optimizer)
    assert_close(
        flat(model),
        plain_steps([batch(0, 0)], lambda model: torch.optim.SGD(model.parameters(), 0.1)),
    )
    for name, value in model.state_dict().items():
        assert (kv.pull(name) == value.numpy()).all()


def test_with_overlap_gradients_leave_during_the_backward_pass(kv):
    model = network()
    optimizer = distributed(model, kv, overlap=True)

    def bytes_of_backward():
        kv.barrier()
        before = kv.stats().bytes_pushed
        optimizer.zero_grad()
        loss_of(model, *batch(0, 0)).backward()
        kv.barrier()
        return kv.stats().bytes_pushed - before

    with optimizer.no_sync():
        held = bytes_of_backward()
    assert bytes_of_backward() - held >= flat(model).nbytes
    bytes_of_backward()
    optimizer.step()
    assert_close(flat(model), plain_steps([batch(0, 0)]))


@pytest.mark.parametrize("compression", [None, "2bit-auto"])
def test_a_new_optimizer_starts_from_the_models_values_with_new_state(compression):
    def worker(kv, phases):
        model, optimizers = network(), []
        for seed in phases:
            model.load_state_dict(network(seed).state_dict())
            optimizers.append(
                distributed(
                    model,
                    kv,
                    lambda model: torch.optim.Adam(model.parameters(), 0.01),
                    compression=compression,
                )
            )
            cases.train(model, optimizers[-1:], functools.partial(batch, rank=kv.rank), steps=3)
        for older in optimizers[:-1]:
            with pytest.raises(RuntimeError, match="a newer optimizer has taken"):
                older.step()
        return flat(model)

    fresh = run_job(functools.partial(worker, phases=[2]))
    assert torch.equal(run_job(functools.partial(worker, phases=[1, 2]))[1], fresh[1])


@every_way
def test_a_model_that_is_thawed_only_for_its_backward_passes_trains(way):
    def worker(kv):
        model = network(seed=kv.rank).requires_grad_(False)
        optimizer = distributed(model, kv, **way)
        for step in range(3 * kv.rank):
            loss_of(model.requires_grad_(True), *batch(step, 1)).backward()
            model.requires_grad_(False)
            optimizer.step()
            optimizer.zero_grad()
        optimizer.join()
        return flat(model)

    assert_close(run_job(worker)[0], plain_steps([batch(step, 1) for step in range(3)]))


def test_a_join_mends_workers_that_have_drifted_and_copies_state_kept_in_groups(recwarn):
    def worker(kv):
        model = network()
        model.register_buffer("cache", torch.zeros(1 + kv.rank), persistent=False)
        optimizer = distributed(model, kv, update_on="worker")
        optimizer.param_groups[0]["count"] = 5 + kv.rank
        model[0].bias.data += kv.rank
        optimizer.join()
        return flat(model), optimizer.param_groups[0]["count"]

    values, count = run_job(worker)[1]
    assert torch.equal(values, flat(network()))
    assert count == 5
    assert "different parameters" in str(recwarn.pop(UserWarning).message)


def test_state_larger_than_one_piece_reaches_the_other_workers():
    values = torch.randint(2**62, (1_200_000,), generator=torch.Generator().manual_seed(0))

    def worker(kv):
        model = nn.Linear(1, 1)
        model.register_buffer("large", values * (kv.rank == 0))
        distributed(model, kv)
        return model.large

    assert torch.equal(run_job(worker)[1], values)
