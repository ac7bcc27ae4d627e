"""Tensors that are not plain memory either work or raise a clear error, wherever they enter."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
import torch.distributed as dist
from optimizer_cases import assert_close, distributed, sgd
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing._internal.two_tensor import TwoTensor
from torch_cases import batch, flat, loss_of, network

import kvtrain
import kvtrain.torch as kvt
from kvtrain import RowSparse, ops


@pytest.fixture
def mesh(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


def freed(tensor, _):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(0)
    return tensor


# By what the error says of them.
UNREADABLE = {
    "DTensor": lambda tensor, mesh: distribute_tensor(tensor, mesh, [Shard(0)]),
    "meta": lambda tensor, _: tensor.to("meta"),
    "FakeTensor": lambda tensor, _: FakeTensorMode().from_tensor(tensor),
    "TwoTensor": lambda tensor, _: TwoTensor(tensor, tensor.clone()),
    "memory freed": freed,
}


def negated_view(values):
    """It has these values, and its memory has their negatives."""
    view = torch.complex(torch.zeros_like(values), -values).conj().imag
    assert view.is_neg()
    return view


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_tensor_with_no_values_of_its_own_is_refused_by_every_call(kv, mesh, kind):
    ones = torch.ones(2, 2)
    odd, odd_ids = UNREADABLE[kind](ones, mesh), UNREADABLE[kind](torch.arange(2), mesh)
    kv.init("w", ones)
    kv.init("rows", ones, row_sparse=True)
    table, module = kv.table("t", 2), kvt.Embedding(kv, "e", 2)
    calls = [
        lambda: kv.init("new", odd),
        lambda: kv.push("w", odd),
        lambda: kv.push("w", [ones, odd]),
        lambda: kv.stage("w", odd),
        lambda: kv.pull("w", out=odd),
        lambda: kv.pushpull("w", ones, out=odd),
        lambda: kv.push("rows", RowSparse([0, 1], odd)),
        lambda: kv.push("rows", [RowSparse([0, 1], odd)] * 2),
        lambda: kv.row_sparse_pull("rows", odd, row_ids=[0, 1]),
        lambda: kv.row_sparse_pull("rows", row_ids=odd_ids),
        lambda: kv.all_gather(odd),
        lambda: table.pull(odd_ids),
        lambda: table.pull([0, 1], out=odd),
        lambda: table.push([0, 1], odd),
        lambda: table.replace([0, 1], odd),
        lambda: ops.coalesce(RowSparse([0, 1], odd)),
        lambda: module(odd_ids),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=kind):
            call()
    assert kv.stats().pushes == 0

    model = nn.ParameterList([nn.Parameter(odd)])
    with pytest.raises(TypeError, match=kind):
        distributed(model, kv)


def test_other_tensors_that_cannot_be_read_are_named(kv):
    ones = torch.ones(2, 2)
    kv.init("w", ones)
    for tensor, cause in [
        (torch.nested.nested_tensor([ones[0], ones[1]], layout=torch.jagged), "NestedTensor"),
        (ones.to_sparse_csr(), "layout torch.sparse_csr"),
        (ones.to_mkldnn(), "layout torch._mkldnn"),
        (torch.complex(ones, ones).conj(), "must hold float16"),
        (nn.LazyLinear(2).weight, "lazy module"),
    ]:
        for call in (kv.push, kv.pull):
            with pytest.raises(TypeError, match=cause):
                call("w", tensor)
    with pytest.raises(TypeError, match="transform such as vmap"):
        torch.vmap(lambda each: kv.push("w", each))(torch.ones(3, 2, 2))
    with pytest.raises(TypeError, match="has no memory"):
        kv.push("w", torch.utils.dlpack.to_dlpack(freed(ones, None)))


def test_views_that_are_computed_when_read_and_plain_subclasses_have_their_values(kv):
    class Tagged(torch.Tensor):
        pass

    values = torch.tensor([[1.0, -2.0], [3.0, 4.0]])
    kv.init("w", negated_view(values))
    assert_close(kv.pull("w", out=negated_view(torch.zeros(2, 2))), values)
    assert_close(kv.pushpull("w", negated_view(2 * values), out=values.clone()), 2 * values)
    assert not kv.pushpull("w", torch._efficientzerotensor(2, 2), out=values.clone()).any()
    assert_close(kv.pushpull("w", values.clone().as_subclass(Tagged)).tolist(), values.tolist())
    assert kv.all_gather(negated_view(values)) == [values.tolist()]
    assert_close(ops.dot(torch.eye(2).to_sparse_csr(), negated_view(values)), values)

    table = kv.table("t", 2, kvtrain.optim.SGD(lr=1), init="zeros")
    table.push(torch._neg_view(torch.tensor([-5, -6])), negated_view(values))
    assert_close(table.pull([5, 6], out=negated_view(torch.zeros(2, 2))), -values)


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_a_negated_gradient_keeps_its_sign(kv, update_on):
    model = nn.ParameterList([torch.zeros(2)])
    inner = torch.optim.SGD(model.parameters(), 1)
    optimizer = kvt.DistributedOptimizer(inner, model, kv, update_on=update_on)
    model[0].grad = negated_view(torch.tensor([1.0, -2.0]))
    optimizer.step()
    assert model[0].tolist() == [-1, 2]


def test_autograd_refuses_a_graph_that_saved_what_a_pull_overwrites(kv):
    kv.init("w", np.ones((2, 2), np.float32))
    kv.init("rows", np.ones((2, 2), np.float32), row_sparse=True)
    table = kv.table("t", 2)
    for pull in [
        lambda out: kv.pull("w", out),
        lambda out: kv.pull("w", [out.T]),
        lambda out: kv.pushpull("w", out),
        lambda out: (kv.stage("w", out), kv.pushpull_staged("w", out).wait()),
        lambda out: kv.broadcast("w", out, out),
        lambda out: kv.row_sparse_pull("rows", out, row_ids=[0, 1]),
        lambda out: table.pull([0, 1], out=out),
    ]:
        weights = torch.ones(2, 2, requires_grad=True)
        loss = (weights * weights).sum()
        pull(weights)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        kv.pull("w", torch.empty(2, 2))


SHARDINGS = {
    "FSDP 1": lambda model, _: FullyShardedDataParallel(model, device_id=torch.device("cpu")),
    "FSDP 1 with its own parameters": lambda model, _: FullyShardedDataParallel(
        model, device_id=torch.device("cpu"), use_orig_params=True
    ),
    "FSDP 2": lambda model, mesh: fully_shard(model, mesh=mesh),
}


@pytest.mark.parametrize("sharding", SHARDINGS)
@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_a_sharded_model_is_refused_whichever_comes_first(kv, mesh, sharding, update_on):
    with pytest.raises(TypeError, match="is sharded, by FSDP"):
        distributed(SHARDINGS[sharding](network(), mesh), kv, update_on=update_on)
    model = network()
    optimizer = distributed(model, kv, update_on=update_on)
    SHARDINGS[sharding](model, mesh)
    with pytest.raises(TypeError, match="is sharded, by FSDP"):
        optimizer.step()
    assert kv.stats().pushes == 0


def test_the_hook_refuses_fsdp(kv, mesh):
    model = SHARDINGS["FSDP 1"](network(), mesh)
    model.register_comm_hook(*kvt.comm_hook(kv))
    with pytest.raises(TypeError, match="cannot serve FSDP"):
        loss_of(model, *batch(0, 0)).backward()


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_the_wrapper_refuses_copies_and_those_of_the_wrapped_optimizer_have_its_state(
    kv, update_on
):
    def step(model, optimizer, index):
        optimizer.zero_grad()
        loss_of(model, *batch(index, 0)).backward()
        optimizer.step()

    model = network()
    inner = sgd(model)
    optimizer = kvt.DistributedOptimizer(inner, model, kv, update_on=update_on)
    step(model, optimizer, 0)
    for call in (copy.copy, copy.deepcopy, pickle.dumps, lambda it: torch.save(it, io.BytesIO())):
        with pytest.raises(TypeError, match="use its state_dict"):
            call(optimizer)

    twins = [copy.deepcopy((model, inner)), pickle.loads(pickle.dumps((model, inner)))]
    step(model, optimizer, 1)
    for twin, plain in twins:
        step(twin, plain, 1)
        assert_close(flat(twin), flat(model))
