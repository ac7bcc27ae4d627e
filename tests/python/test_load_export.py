"""Trained PyTorch models that predict from their exported file, with no store."""

import copy
import os
import sys

import numpy as np
import pytest
import torch
from jobs import PROGRAM, run, script
from safetensors.torch import load_file, save_file

import kvtrain
import kvtrain.torch as kvt


class Model(torch.nn.Module):
    def __init__(self, kv, dim=4):
        super().__init__()
        self.user = kvt.Embedding(kv, "users", dim, dtype="bf16")
        self.bags = kvt.EmbeddingBagCollection(kv, {"items": 3, "tags": 2}, padding_idx=0)
        self.norm = torch.nn.BatchNorm1d(dim + 5)
        self.out = torch.nn.Linear(dim + 5, 1)

    def forward(self, ids):
        pooled = self.bags({"items": ids[:, 1:], "tags": ids[:, 2:]})
        return self.out(self.norm(torch.cat([self.user(ids[:, 0]), *pooled.values()], 1)))


def batch(count, spread):
    return torch.randint(-spread, spread, (count, 4), generator=torch.manual_seed(0)) * 2**40


# Some of these ids were never trained.
PROBE = batch(50, 30)


def train(folder, **options):
    """Returns the trained model, whose store is closed, and its answers."""
    ids = batch(200, 20)
    data = torch.utils.data.TensorDataset(ids, (ids[:, :1] > 0).float())
    with kvtrain.create("local") as kv:
        model = Model(kv)
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        loss = torch.nn.functional.mse_loss
        kvt.Trainer(model, optimizer, loss, kv=kv, job_dir=folder, **options).fit(data, epochs=2)
        return model, model.eval()(PROBE).detach()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return folder, *train(folder)


def test_a_model_gives_the_trained_answers_however_it_was_made(job, kv):
    folder, trained, expected = job
    for model in Model(None), Model(kv), trained:
        assert kvt.load_export(model, folder) is model
        assert torch.equal(model(PROBE), expected)
    assert len(kv.table("users", 4, dtype="bf16")) == 0

    compiled = torch.compile(Model(None), backend="eager")
    assert torch.equal(kvt.load_export(compiled, folder / "model.safetensors")(PROBE), expected)


def test_copies_and_saved_models_need_no_file(tmp_path):
    _, expected = train(tmp_path / "run")
    model = kvt.load_export(Model(None), tmp_path / "run")
    twin = copy.deepcopy(model)
    torch.save(model, tmp_path / "whole.pt")
    save_file(model.state_dict(), tmp_path / "state")
    (tmp_path / "run/model.safetensors").unlink()

    from_state = Model(None).eval()
    from_state.load_state_dict(load_file(tmp_path / "state"))
    whole = torch.load(tmp_path / "whole.pt", weights_only=False)
    for each in model, twin, whole, from_state, kvt.load_export(Model(None), tmp_path / "state"):
        assert torch.equal(each(PROBE), expected)

    twin.user.table.assign(PROBE[:1, 0], np.ones((1, 4), np.float32))
    model.state_dict()["bags.items.rows"].zero_()
    assert not torch.equal(twin(PROBE), expected)
    assert torch.equal(model(PROBE), expected)


@pytest.mark.parametrize("dtype", ["bf16", "int8"])
def test_smaller_rows_read_as_load_state_dict_reads_them(tmp_path, dtype):
    _, exact = train(tmp_path, export_dtype=dtype)
    served = Model(None).eval()
    served.load_state_dict(load_file(tmp_path / "model.safetensors"))
    model = kvt.load_export(Model(None), tmp_path)
    assert torch.equal(model(PROBE), served(PROBE))
    assert torch.allclose(model(PROBE), exact, atol=0.02)
    (ids, rows), *_ = model.bags.tables["tags"].scan(3)
    assert np.array_equal(rows, served.bags.tables["tags"].contents().rows[: len(ids)])


def test_the_dense_part_can_be_trained_further(job):
    model = kvt.load_export(Model(None), job[0]).train()
    model(PROBE).sum().backward()
    assert model.out.weight.grad.any()


def test_a_checkpoint_of_ones_own_loop_loads_once_exported(kv, tmp_path):
    model = Model(kv)
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1), model, kv)
    model(batch(20, 20)).square().mean().backward()
    optimizer.step()
    kv.save(tmp_path)
    with pytest.raises(ValueError, match=r"model\.safetensors: No such file"):
        kvt.load_export(Model(None), tmp_path)
    run(PROGRAM, "checkpoint", "export", tmp_path, "--out", tmp_path / "model")
    assert torch.equal(kvt.load_export(Model(None), tmp_path / "model")(PROBE), model.eval()(PROBE))


def test_a_file_that_does_not_fit_changes_nothing(job, tmp_path):
    folder = job[0]
    with pytest.raises(ValueError, match=r"'users.rows' is .* does not fit .*, 5\)"):
        kvt.load_export(Model(None, dim=5), folder)

    model = Model(None)
    model.more = torch.nn.Linear(1, 1)
    before = model.out.weight.clone()
    with pytest.raises(ValueError, match=r"lacks the model's 'more\.weight'"):
        kvt.load_export(model, folder, strict=False)
    assert torch.equal(model.out.weight, before)
    with pytest.raises(RuntimeError, match=r"table 'items' .* no store.*load_export"):
        model(PROBE)

    users = kvt.Embedding(None, "users", 4)
    with pytest.raises(ValueError, match=r"the model lacks 'items\.ids' and .*strict=False"):
        kvt.load_export(users, folder)
    assert kvt.load_export(users, folder, strict=False)(PROBE).any()

    damaged = bytearray((folder / "model.safetensors").read_bytes())
    damaged[-1] ^= 1
    (tmp_path / "damaged").write_bytes(damaged)
    with pytest.raises(ValueError, match="checksum"):
        kvt.load_export(Model(None), tmp_path / "damaged")

    save_file({"ids": torch.tensor([2, 1]), "rows": torch.ones(2, 4)}, tmp_path / "unsorted")
    with pytest.raises(ValueError, match="not in rising order"):
        kvt.load_export(users, tmp_path / "unsorted")


def test_a_table_takes_only_the_memory_of_the_rows_in_use(tmp_path):
    count = 100_000
    save_file({"t.ids": torch.arange(count), "t.rows": torch.ones(count, 512)}, tmp_path / "model")
    measure = """
        import copy, resource, sys, torch, kvtrain.torch as kvt
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        table = kvt.Embedding(None, "t", 512)
        table.load_state_dict({"ids": torch.arange(1), "rows": torch.ones(1, 512)})
        table(torch.arange(1))
        before = resident()
        twin = copy.deepcopy(kvt.load_export(table, sys.argv[1]))
        assert twin(torch.tensor([5, 99_999])).sum() == 1024
        print(resident() - before)
    """
    grown = int(run(sys.executable, *script(measure), tmp_path / "model").stdout)
    assert grown < os.path.getsize(tmp_path / "model") / 8
