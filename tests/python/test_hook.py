"""As a script, this file is a worker that trains under DistributedDataParallel."""

import copy
import sys

import pytest
import torch
import torch.distributed as dist
import torch_cases as cases
from jobs import launch

import kvtrain
import kvtrain.torch as kvt


def train(kv, model, ids=False, bucket_cap_mb=0.0005, overflow_at=None, **hook_options):
    """Returns the parameters, and each step's buckets. Without options, DDP averages by itself."""
    ddp = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket_cap_mb)
    layouts = []
    if hook_options:
        state, hook = kvt.comm_hook(kv, **hook_options)

        def watched(state, bucket):
            layouts[-1].append([each.numel() for each in bucket.parameters()])
            return hook(state, bucket)

        ddp.register_comm_hook(state, watched)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(20):
        layouts.append([])
        optimizer.zero_grad()
        loss = cases.loss_of(ddp, *cases.batch(step, kv.rank, ids))
        if step == overflow_at:
            (1e9 * loss + torch.inf * model[2].bias.sum() if kv.rank else loss).backward()
            assert not model[2].bias.grad.isfinite().any()
            continue
        loss.backward()
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach(), layouts


def interrupted(kv, folder, carry):
    """Trains for 10 steps, and again from step 5 with a new model and a new hook."""

    def build():
        ddp = torch.nn.parallel.DistributedDataParallel(cases.network())
        state, hook = kvt.comm_hook(kv, "2bit-auto")
        ddp.register_comm_hook(state, hook)
        return ddp, state

    def steps(ddp, numbers):
        optimizer = torch.optim.SGD(ddp.parameters(), 0.1)
        for step in numbers:
            optimizer.zero_grad()
            cases.loss_of(ddp, *cases.batch(step, kv.rank)).backward()
            optimizer.step()
        return cases.flat(ddp)

    ddp, state = build()
    steps(ddp, range(5))
    values, residuals = copy.deepcopy(ddp.state_dict()), state.state_dict()
    kv.save(folder)
    unbroken = steps(ddp, range(5, 10))
    if carry == "kv.load":
        kv.load(folder)
    else:
        ddp, state = build()
    if carry == "state_dict":
        state.load_state_dict(residuals)
    ddp.load_state_dict(values)
    return torch.equal(steps(ddp, range(5, 10)), unbroken)


def work(kv):
    def lookup():
        return cases.plain_lookup(torch.linspace(-1, 1, 4 * cases.IDS).view(-1, 4))

    return {
        "ddp": train(kv, cases.network()),
        "whole": train(kv, cases.network(), compression=None),
        "2 bits": train(kv, cases.network(), compression="2bit-auto"),
        "2 bits in one bucket": train(
            kv, cases.network(), bucket_cap_mb=25, compression="2bit-auto"
        ),
        "overflow": train(kv, cases.network(), overflow_at=3, compression="2bit-auto"),
        "same bits": {
            carry: interrupted(kv, sys.argv[1], carry) for carry in ("kv.load", "state_dict", None)
        },
        "sparse ddp": train(kv, lookup(), ids=True),
        "sparse": train(kv, lookup(), ids=True, compression=None),
    }


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hook")
    launch(__file__, folder, flags=["--env", "GLOO_SOCKET_IFNAME=lo"])
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize(("hooked", "plain"), [("whole", "ddp"), ("sparse", "sparse ddp")])
def test_the_hook_gives_ddps_own_mean(workers, hooked, plain):
    assert torch.equal(workers[0][hooked][0], workers[1][hooked][0])
    torch.testing.assert_close(workers[0][hooked][0], workers[0][plain][0], atol=1e-6, rtol=0)


def test_residuals_survive_the_rebuilding_of_buckets(workers):
    values, layouts = workers[0]["2 bits"]
    other_values, other_layouts = workers[1]["2 bits in one bucket"]
    assert layouts[0] != layouts[-1] != other_layouts[-1]
    assert torch.equal(values, other_values)
    whole = workers[0]["whole"][0]
    assert 0 < (values - whole).norm() < 0.2 * (cases.flat(cases.network()) - whole).norm()


def test_residuals_are_saved_so_that_a_run_resumes_on_the_same_bits(workers):
    for worker in workers:
        assert worker["same bits"] == {"kv.load": True, "state_dict": True, None: False}


def test_an_overflow_reaches_all_workers_and_leaves_nothing_behind(workers):
    assert (workers[0]["overflow"][0] - workers[0]["2 bits"][0]).abs().max() < 1


if __name__ == "__main__":
    dist.init_process_group("gloo")
    with kvtrain.create() as store:
        torch.save(work(store), f"{sys.argv[1]}/{store.rank}.pt")
    dist.destroy_process_group()
