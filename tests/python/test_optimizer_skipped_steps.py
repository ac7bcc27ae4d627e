import functools

import pytest
import torch
from jobs import run_job
from optimizer_cases import assert_close, distributed, every_way, plain_steps
from torch_cases import batch, flat, joined, loss_of, network


@every_way
@pytest.mark.parametrize("compression", [None, "2bit-auto"])
def test_a_worker_that_overflows_contributes_nothing_and_its_scale_falls(way, compression):
    def worker(kv, scales=True):
        model = network()
        optimizer = distributed(model, kv, compression=compression, **way)
        scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled=scales)
        for step in range(5):
            x, y = batch(step, kv.rank)
            overflows = step == 3 or (step, kv.rank) == (1, 1)
            optimizer.zero_grad()
            if scales or not overflows:
                scaler.scale(loss_of(model, x, y) * (1e38 if overflows else 1)).backward()
            scaler.step(optimizer, weight=len(y) if scales or not overflows else 0)
            scaler.update()
        optimizer.join()
        return scaler.get_scale(), flat(model)

    (scale, values), (other_scale, other_values) = run_job(worker)
    assert (scale, other_scale) == (512, 256)
    assert torch.equal(values, other_values)
    whole = plain_steps([joined(0), batch(1, 0), joined(2), joined(4)])
    unscaled = run_job(functools.partial(worker, scales=False))[0][1] if compression else whole
    if compression and way["overlap"]:
        # Residuals are then kept at the old scale, which must cost less than compression itself.
        assert (values - unscaled).norm() < (unscaled - whole).norm()
    else:
        assert_close(values, unscaled)


@pytest.mark.parametrize("compression", [None, "2bit-auto", "topk"])
@pytest.mark.parametrize("unscale_first", [False, True])
def test_an_overflow_that_synchronize_spreads_skips_the_step_on_all_workers(
    compression, unscale_first
):
    def worker(kv):
        model = network()
        optimizer = distributed(model, kv, compression=compression, update_on="worker")
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        history = []
        for step in range(2):
            optimizer.zero_grad()
            factor = 1e38 if (step, kv.rank) == (0, 1) else 1
            scaler.scale(loss_of(model, *batch(step, kv.rank)) * factor).backward()
            calls = [optimizer.synchronize, lambda: scaler.unscale_(optimizer)]
            for call in reversed(calls) if unscale_first else calls:
                call()
            scaler.step(optimizer)
            scaler.update()
            history.append(flat(model))
        return scaler.get_scale(), history

    (scale, history), (other_scale, other_history) = run_job(worker)
    assert (scale, other_scale) == (1024 if unscale_first else 512, 512)
    torch.testing.assert_close(history, other_history, atol=0, rtol=0)
    assert torch.equal(history[0], flat(network()))
    assert 0 < (history[1] - history[0]).abs().max() < 1


@pytest.mark.parametrize("way", ["overlap", "discard", "synchronize"])
def test_nothing_of_a_skipped_step_stays_in_a_residual(kv, way):
    model = network()
    options = {"update_on": "worker"} if way == "synchronize" else {"overlap": True}
    optimizer = distributed(model, kv, compression="2bit-auto", **options)
    scaler = torch.amp.GradScaler("cpu", init_scale=1)
    for step in range(4):
        optimizer.zero_grad()
        loss = loss_of(model, *batch(step, 0))
        # Only the last bias overflows; the other gradients are huge, but finite.
        scaler.scale(1e9 * loss + torch.inf * model[2].bias.sum() if step == 1 else loss).backward()
        if way == "synchronize":
            optimizer.synchronize()
        if (way, step) != ("discard", 1):
            scaler.step(optimizer)
            scaler.update()
    assert (flat(model) - flat(network())).abs().max() < 1


def test_a_step_that_is_skipped_after_synchronize_leaves_the_next_averaged():
    def worker(kv):
        model = network()
        optimizer = distributed(model, kv, update_on="worker")
        for step in range(2):
            model.zero_grad()
            x, y = batch(step, kv.rank)
            loss_of(model, x, y).backward()
            optimizer.synchronize(weight=len(y))
        optimizer.step()
        return flat(model)

    assert_close(run_job(worker)[0], plain_steps([joined(1)]))
