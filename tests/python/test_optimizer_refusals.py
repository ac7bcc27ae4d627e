import copy

import pytest
import torch
import torch.distributed as dist
import torch_cases as cases
from jobs import run_job
from optimizer_cases import distributed, sgd
from torch import nn
from torch_cases import batch, flat, loss_of, network

import kvtrain.torch as kvt


@pytest.mark.parametrize(
    "change",
    [
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 1e6),
        lambda model: model[2].bias.grad.data.add_(1),
        lambda model: setattr(model[2].bias, "grad", None),
        lambda model: loss_of(model, *batch(1, 0)).backward(),
    ],
)
def test_changing_a_gradient_after_it_has_left_is_an_error(kv, change):
    model = network()
    optimizer = distributed(model, kv, overlap=True)
    loss_of(model, *batch(0, 0)).backward()
    with pytest.raises(RuntimeError, match=r"(weight|bias)' was changed after it had left"):
        change(model), optimizer.step()
    assert kv.stats().pushes == 0


def test_what_the_servers_cannot_do_names_the_next_option(kv):
    model = network()
    with pytest.raises(ValueError, match=r'lack Adamax.*update_on="worker"'):
        kvt.DistributedOptimizer(torch.optim.Adamax(model.parameters()), model, kv)

    with pytest.raises(ValueError, match=r'update_on="worker".*max_grad_norm='):
        distributed(model, kv).synchronize()


def test_a_graph_from_before_a_step_is_refused(kv):
    model = network()
    optimizer = distributed(model, kv)
    loss = loss_of(model, *batch(0, 0))
    loss.backward(retain_graph=True)
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_stepping_the_wrapped_optimizer_is_an_error_that_changes_nothing(kv, update_on):
    model = network()
    inner = sgd(model)
    kvt.DistributedOptimizer(inner, model, kv, update_on=update_on)
    loss_of(model, *batch(0, 0)).backward()
    for step in (inner.step, lambda: torch.amp.GradScaler("cpu", enabled=False).step(inner)):
        with pytest.raises(RuntimeError, match="SGD is wrapped by a DistributedOptimizer"):
            step()
    assert torch.equal(flat(model), flat(network()))


@pytest.mark.parametrize("wraps_both", [False, True])
def test_a_second_optimizer_of_the_model_must_be_wrapped_too(wraps_both):
    def worker(kv):
        model = network()
        optimizers = [kvt.DistributedOptimizer(sgd(model[0]), model, kv), sgd(model[2])]
        if wraps_both:
            optimizers[1] = kvt.DistributedOptimizer(optimizers[1], model, kv)
        cases.train(model, optimizers, lambda step: batch(step, kv.rank), steps=4)
        return flat(model)

    if wraps_both:
        assert torch.equal(*run_job(worker))
    else:
        with pytest.raises(RuntimeError, match=r"'2.weight' is trained by no DistributedOptimizer"):
            run_job(worker)


def test_an_argument_that_could_have_no_effect_is_an_error(kv):
    model = network()
    with pytest.raises(ValueError, match="differentiable=True"):
        kvt.DistributedOptimizer(
            torch.optim.SGD(model.parameters(), differentiable=True), model, kv
        )
    with pytest.raises(ValueError, match="max_grad_norm must be above 0"):
        distributed(model, kv, max_grad_norm=0)
    optimizer = distributed(model, kv, update_on="worker")
    loss_of(model, *batch(0, 0)).backward()
    optimizer.synchronize()
    with pytest.raises(ValueError, match="pass weight=5 to that call"):
        optimizer.step(weight=5)
    with pytest.raises(TypeError, match="use its state_dict"):
        copy.deepcopy(optimizer)


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("part", [lambda model: model, lambda model: model[2]])
def test_ddp_around_the_model_or_a_part_of_it_is_refused_whichever_comes_first(kv, part):
    model = network()
    optimizer = distributed(model, kv)
    ddp = nn.parallel.DistributedDataParallel(part(model))
    loss_of(model, *batch(0, 0)).backward()
    for call in (optimizer.step, lambda: distributed(ddp, kv), lambda: distributed(model, kv)):
        with pytest.raises(RuntimeError, match=r"DistributedDataParallel.*comm_hook"):
            call()
    assert kv.stats().pushes == 0

    other = network()
    optimizer = distributed(other, kv, prefix="other.")
    loss_of(other, *batch(0, 0)).backward()
    optimizer.step()
    assert not torch.equal(flat(other), flat(model))


def test_models_are_kept_apart(kv):
    first, second = network(0), network(1)
    distributed(first, kv)
    with pytest.raises(ValueError, match=r"'0.weight' belongs to another model.*prefix="):
        distributed(second, kv)
    with pytest.raises(ValueError, match=r"shape \(160, 8\) that is not in the model"):
        kvt.DistributedOptimizer(sgd(first), second, kv)
    distributed(second, kv, prefix="second.")
    assert torch.equal(flat(second), flat(network(1)))


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_workers_with_different_models_are_told(update_on):
    with pytest.raises(ValueError, match=r"'weight.*3, 2"):
        run_job(lambda kv: distributed(nn.Linear(2, 3 + kv.rank), kv, update_on=update_on))
