import pytest
import torch
import torch_cases as cases
from jobs import run_job
from optimizer_cases import distributed, sgd
from torch import nn
from torch_cases import batch, flat, joined, loss_of, network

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

    used = sgd(model)
    loss_of(model, *batch(0, 0)).backward()
    used.step()
    with pytest.raises(ValueError, match=r'has state.*update_on="worker"'):
        kvt.DistributedOptimizer(used, model, kv)

    optimizer = distributed(model, kv)
    with pytest.raises(ValueError, match=r'has state.*update_on="worker"'):
        optimizer.load_state_dict(used.state_dict())
    with pytest.warns(UserWarning, match="the servers hold"):
        optimizer.state_dict()
    with pytest.raises(ValueError, match='update_on="worker"'):
        optimizer.synchronize()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.load_state_dict(network(1).state_dict()),
        lambda model: model[0].weight.data.clamp_(-0.1, 0.1),
    ],
)
@pytest.mark.parametrize("call", ["step", "join"])
def test_the_servers_never_undo_a_change_to_a_parameter(kv, change, call):
    model = network()
    optimizer = distributed(model, kv)
    cases.train(model, [optimizer], joined, steps=1)
    change(model)
    changed = flat(model)
    with pytest.raises(RuntimeError, match=r"'0.weight' was changed.*update_on=\"worker\""):
        getattr(optimizer, call)()
    assert torch.equal(flat(model), changed)


def test_a_graph_from_before_a_step_is_refused(kv):
    model = network()
    optimizer = distributed(model, kv)
    loss = loss_of(model, *batch(0, 0))
    loss.backward(retain_graph=True)
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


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
