import copy
import io
import math
import threading

import pytest
import torch
import torch_cases as cases
from jobs import run_job
from local_cases import PERIOD, assert_same, train, wide, wrapped
from torch import nn
from torch.nn.utils import parameters_to_vector

import kvtrain
import kvtrain.torch as kvt


def by_hand(steps, outer_lr, momentum, max_norm):
    """Two workers' local steps on a model of one fragment, in plain PyTorch."""
    models = [cases.network(), cases.network()]
    inner = [torch.optim.AdamW(each.parameters(), 0.01) for each in models]
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(each, 0.95) for each in inner]
    shared = nn.Parameter(cases.flat(models[0]))
    outer = torch.optim.SGD([shared], outer_lr, momentum, nesterov=True)
    anchors = [cases.flat(each) for each in models]
    for step in range(1, steps + 1):
        for rank, model in enumerate(models):
            model.zero_grad()
            cases.loss_of(model, *cases.batch(step - 1, rank)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), max_norm)
            inner[rank].step()
            schedulers[rank].step()
            if step > PERIOD and step % PERIOD == 1:
                merged = cases.flat(model) + shared.detach() - anchors[rank]
                nn.utils.vector_to_parameters(merged, model.parameters())
                anchors[rank] = shared.detach().clone()
        if step % PERIOD == 0 or step == steps:
            now = [cases.flat(each) for each in models]
            shared.grad = (5 * (anchors[0] - now[0]) + 11 * (anchors[1] - now[1])) / 16
            outer.param_groups[0]["momentum"] = momentum * min(1, math.ceil(step / PERIOD) / 10)
            outer.step()
            anchors = now
    return shared.detach()


@pytest.mark.parametrize("clipper", ["optimizer", "script"])
def test_it_computes_the_method_with_a_scheduler_and_clipping(clipper):
    def worker(kv):
        model = cases.network(seed=kv.rank)
        optimizer = kvt.DistributedOptimizer(
            torch.optim.AdamW(model.parameters(), 0.01),
            model,
            kv,
            compression="none",
            max_grad_norm=0.5 if clipper == "optimizer" else None,
            local_steps=PERIOD,
            outer_lr=0.7,
            outer_momentum=0.8,
        )
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
        for step in range(93):
            x, y = cases.batch(step, kv.rank)
            optimizer.zero_grad()
            cases.loss_of(model, x, y).backward()
            if clipper == "script":
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step(weight=len(y))
            scheduler.step()
        optimizer.join()
        return cases.flat(model)

    first, second = run_job(worker)
    assert_same(first, second)
    torch.testing.assert_close(first, by_hand(93, 0.7, 0.8, 0.5), atol=1e-4, rtol=0)


@pytest.mark.parametrize("period", [1, 3, PERIOD])
def test_alone_and_with_a_plain_outer_step_it_is_the_inner_optimizer(kv, period):
    model, plain = wide(), wide()
    optimizer = wrapped(kv, model, compression="none", local_steps=period, outer_momentum=0)
    train(optimizer, range(20))
    optimizer.join()
    inner = torch.optim.Adam(plain.parameters(), 1e-3)
    for step in range(20):
        inner.zero_grad()
        cases.loss_of(plain, *cases.batch(step, 0)).backward()
        inner.step()
    torch.testing.assert_close(cases.flat(model), cases.flat(plain), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("compression", "saving"), [(None, 13), ("topk", 55)])
def test_fragments_take_turns_and_a_period_sends_the_model_once(compression, saving):
    def worker(kv):
        optimizer = wrapped(kv, wide(), compression=compression)
        train(optimizer, range(PERIOD))
        (fragments := list(optimizer._updates._turns))[-1].receive()
        before, under_way = kv.stats(), []
        for step in range(5 * PERIOD):
            train(optimizer, [step])
            under_way.append([n for n, each in enumerate(fragments) if each.receive() is not None])
        after = kv.stats()
        optimizer.join()
        return under_way, [after[name] - before[name] for name in ("bytes_pushed", "bytes_pulled")]

    for under_way, traffic in run_job(worker):
        assert under_way == 5 * [[], [0], [], [1], [], [2], [], [3]]
        assert 0 < saving * max(traffic) < 5 * cases.flat(wide()).nbytes


def test_a_worker_trains_on_while_its_fragment_is_under_way():
    has_trained = threading.Event()

    def worker(kv):
        optimizer = wrapped(kv, wide(), local_steps=64)
        # The first push follows step 16, and its reply is due after step 20.
        if kv.rank == 1:
            assert has_trained.wait(20)
        train(optimizer, range(19))
        assert any(fragment.due for fragment in optimizer._updates._turns)
        has_trained.set()
        optimizer.join()

    run_job(worker)


@pytest.mark.parametrize("compression", ["2bit-auto", "topk", "bf16"])
def test_workers_with_uneven_data_end_each_epoch_with_one_model(compression):
    def worker(kv):
        model = nn.Sequential(nn.BatchNorm1d(8), wide(seed=kv.rank))
        optimizer, ends = wrapped(kv, model, compression=compression), []
        for counts in [(21, 4, 0), (0, 0, 0), (3, 16, 9)]:
            train(optimizer, range(counts[kv.rank]))
            with torch.inference_mode():
                optimizer.join()
            ends.append(copy.deepcopy(model.state_dict()))
        return ends

    first, *others = run_job(worker, workers=3)
    assert_same(others, [first, first])
    assert_same(first[0], first[1])
    assert not first[1]["1.2.weight"].equal(first[2]["1.2.weight"])
    assert first[2]["0.num_batches_tracked"] == 21 + 16
    assert_same(run_job(worker, workers=3, servers=1)[0], first)


def test_the_change_of_a_worker_that_runs_out_early_is_not_lost():
    def worker(kv):
        model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(model.weight)
        optimizer = wrapped(kv, model, lambda each: torch.optim.SGD(each, 1), outer_momentum=0)
        for _ in range([2, 6][kv.rank]):
            model.weight.grad = torch.full((1, 1), [-8.0, 0.0][kv.rank])
            optimizer.step()
        optimizer.join()
        return model.weight.item()

    # It has moved by 16 in 2 of the 8 steps.
    assert run_job(worker) == [4, 4]


def test_tables_step_with_every_batch():
    def worker(kv):
        table = kvt.Embedding(kv, "table", 4, kvtrain.optim.Adagrad(lr=0.1), init_scale=0.5)
        model = cases.Lookup(table)
        first = torch.from_numpy(table.table.pull(range(cases.IDS)))
        optimizer = wrapped(kv, model, max_grad_norm=10)
        train(optimizer, [0], ids=True)
        stepped = torch.from_numpy(table.table.pull(range(cases.IDS)))
        train(optimizer, range(1, 12 + 7 * kv.rank), ids=True)
        optimizer.join()
        return (stepped != first).any(1), model.state_dict()

    (moved, state), other = run_job(worker)
    assert moved.nonzero().flatten().equal(cases.joined(0, ids=True)[0].unique())
    assert_same(other[1], state)
    assert not state["head.weight"].equal(cases.Lookup(None).head.weight)


def test_a_step_that_overflows_on_one_worker_is_skipped_there():
    def worker(kv, overflows):
        model = wide()
        optimizer, scaler = wrapped(kv, model), torch.amp.GradScaler("cpu", init_scale=1024)
        for step in range(12):
            loss = cases.loss_of(model, *cases.batch(step, kv.rank))
            optimizer.zero_grad()
            is_bad = (step, kv.rank) == (3, 1)
            if overflows:
                scaler.scale(loss * (torch.inf if is_bad else 1)).backward()
                scaler.step(optimizer)
                scaler.update()
            else:
                loss.backward()
                optimizer.step(weight=0 if is_bad else 1)
        optimizer.join()
        return cases.flat(model), scaler.get_scale()

    scaled, plain = (run_job(lambda kv, each=each: worker(kv, each)) for each in (True, False))
    assert [scale for _, scale in scaled] == [1024, 512]
    assert_same(scaled[1][0], plain[0][0])


def test_frozen_weights_stay_and_do_not_travel_until_they_are_thawed():
    def worker(kv):
        model = wide(seed=kv.rank)
        model[2].requires_grad_(False)
        optimizer = wrapped(kv, model)
        first, before = copy.deepcopy(model), kv.stats().bytes_pushed
        train(optimizer, range(2 * PERIOD))
        optimizer.join()
        assert kv.stats().bytes_pushed - before < model[2].weight.nbytes / 16
        assert model[2].weight.equal(wide()[2].weight)
        assert not model[0].weight.equal(first[0].weight)

        frozen = model[0].requires_grad_(False).weight.clone()
        model[2].requires_grad_(kv.rank == 0)
        optimizer.zero_grad()
        train(optimizer, range(2 * PERIOD))
        optimizer.join()
        assert model[0].weight.equal(frozen)
        assert not model[2].weight.equal(first[2].weight)
        return cases.flat(model)

    assert_same(*run_job(worker))


def test_tied_weights_and_every_type_and_layout():
    def worker(kv):
        model = nn.ModuleList([cases.many_tensors(30), nn.Embedding(9, 4), nn.Linear(4, 9)])
        model[2].weight, model.scale = model[1].weight, nn.Parameter(torch.tensor(1.0))
        make = lambda each: torch.optim.SGD(each, 0.1)  # noqa: E731
        optimizer = wrapped(kv, model, make, compression="none", outer_momentum=0)
        first = copy.deepcopy(model)
        for _ in range(PERIOD + 3):
            for parameter in model.parameters():
                parameter.grad = torch.full_like(parameter, 5 * kv.rank)
            optimizer.step()
        optimizer.join()
        assert model[2].weight is model[1].weight
        for now, before in zip(model.parameters(), first.parameters(), strict=True):
            tolerance = 0.15 if now.element_size() == 2 else 1e-5
            torch.testing.assert_close(now, before - 11 * 0.25, atol=tolerance, rtol=0)
        return model.state_dict()

    assert_same(*run_job(worker))


def test_a_closure_may_be_evaluated_many_times(kv):
    model, (x, y) = cases.network(), cases.batch(0, 1)
    optimizer = wrapped(kv, model, torch.optim.LBFGS, outer_momentum=0, compression="none")

    def closure():
        optimizer.zero_grad()
        (loss := cases.loss_of(model, x, y)).backward()
        return loss

    assert optimizer.step(closure) > 0.5
    optimizer.join()
    assert closure() < 0.01


@pytest.mark.parametrize("steps_before", [0, 5])
def test_a_loaded_model_is_taken_as_it_is_and_not_as_a_change(steps_before):
    def worker(kv):
        model = wide()
        optimizer = wrapped(kv, model)
        train(optimizer, range(steps_before))
        model.load_state_dict(wide(seed=7).state_dict())
        optimizer.join()
        assert_same(cases.flat(model), cases.flat(wide(seed=7)))
        nn.init.zeros_(model[4].weight)
        optimizer.join()
        assert not model[4].weight.any()

    run_job(worker)


def test_one_worker_may_evaluate_other_weights_and_put_its_own_back():
    def worker(kv, swaps):
        model = wide()
        optimizer = wrapped(kv, model)
        train(optimizer, range(5))
        if swaps and kv.rank == 0:
            own = copy.deepcopy(model)
            model.load_state_dict(wide(seed=7).state_dict())
            model.load_state_dict(own.state_dict())
        train(optimizer, range(5, 20))
        optimizer.join()
        return cases.flat(model)

    assert_same(*(run_job(lambda kv, each=each: worker(kv, each))[1] for each in (True, False)))


def test_a_second_optimizer_starts_from_the_model_as_it_is(kv):
    model = wide()
    train(wrapped(kv, model), range(5))
    trained = cases.flat(model)
    wrapped(kv, model).join()
    assert_same(cases.flat(model), trained)


def test_a_pickled_model_needs_no_kvtrain(kv):
    model, file = wide(), io.BytesIO()
    optimizer = wrapped(kv, model)
    torch.save(optimizer.model, file)
    assert b"kvtrain" not in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded.load_state_dict(wide(seed=1).state_dict())
    assert_same(parameters_to_vector(loaded.parameters()), cases.flat(wide(seed=1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"local_steps": 0}, "local_steps must be from 1"),
        ({"local_steps": 2.5}, "local_steps must be an integer"),
        ({"local_steps": None, "outer_lr": 0.7}, "need local_steps"),
        ({"outer_lr": 0}, "outer_lr must be above 0"),
        ({"outer_lr": float("nan")}, "outer_lr must be finite"),
        ({"outer_momentum": 1}, "outer_momentum must be below 1"),
    ],
)
def test_bad_settings_are_refused(kv, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wrapped(kv, cases.network(), **options)


def test_what_local_steps_cannot_do_is_refused(kv):
    with pytest.raises(ValueError, match="no mean gradient"):
        wrapped(kv, cases.network()).synchronize()
    with pytest.raises(ValueError, match=r"local_steps .* cannot use dist_async"):
        run_job(lambda kv: wrapped(kv, cases.network()), type="dist_async")
    with pytest.raises(ValueError, match="must be the same on all workers"):
        run_job(lambda kv: wrapped(kv, cases.network(), local_steps=4 + kv.rank))
