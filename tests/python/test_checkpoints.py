import json
import math

import numpy as np
import pytest
import torch
import torch_cases as cases
from jobs import PROGRAM, run, run_job
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file
from torch import nn

import kvtrain
import kvtrain.torch as kvt


def test_each_rank_gets_its_extra_and_the_values_back(tmp_path):
    def extra_of(kv):
        return {"rank": kv.rank, "best": math.inf, "kvtrain_extra": "é"}

    def first(kv):
        kv.init("w", np.full(3, 2.0))
        assert kv.resume(tmp_path / "new") is None
        assert not kv.restarted
        kv.save(tmp_path, extra_of(kv))

    def second(kv):
        kv.init("w", np.zeros(3))
        assert kv.resume(tmp_path) == extra_of(kv)
        assert kv.pull("w").tolist() == [2, 2, 2]

    run_job(first, servers=3)
    run_job(second, servers=2)


def test_mistakes_and_damage_are_named_and_leave_the_store_usable(kv, tmp_path):
    kv.init("w", np.ones(3))
    with pytest.raises(ValueError, match="there is no checkpoint"):
        kv.load(tmp_path)
    with pytest.raises(ValueError, match="keep"):
        kv.save(tmp_path, keep=0)
    with pytest.raises(TypeError, match="JSON"):
        kv.save(tmp_path, extra=object())
    kv.save(tmp_path)
    (tmp_path / "checkpoint-000001" / "worker-0.safetensors").unlink()
    with pytest.raises(kvtrain.CheckpointError, match=r"worker-0\.safetensors is damaged"):
        kv.resume(tmp_path)
    assert kv.pull("w").tolist() == [1, 1, 1]


def test_the_public_safetensors_package_reads_every_file(kv, tmp_path):
    kv.set_optimizer(kvtrain.optim.SGD(lr=1, momentum=0.5))
    kv.set_gradient_compression("2bit-auto")
    kv.init("w", np.zeros(2000, np.float32))
    kv.push("w", np.ones(2000, np.float32))
    kv.table("t", 1, init="zeros").push([2**53 + 1], np.full((1, 1), 3, np.float32))
    kv.save(tmp_path, extra=[1])

    folder = tmp_path / "checkpoint-000001"
    manifest = json.loads((folder / "manifest.json").read_text())
    names = [entry["file"] for entry in manifest["partitions"] + manifest["workers"]]
    assert sorted(path.name for path in folder.iterdir()) == sorted([*names, "manifest.json"])
    files = [load_arrays(folder / name) for name in names]
    found = {name: array for file in files for name, array in file.items() if array.size}
    assert (found["w/0/values"] == -1).all()
    assert found["t/0/ids"].tolist() == [2**53 + 1]
    assert found["t/0/rows"].tolist() == [[-3, 3]]
    assert found["extra"].tobytes() == b"[1]"


def wrapped(kv, seed, **options):
    layers = [kvt.EmbeddingBag(kv, "words", 8), nn.BatchNorm1d(8), cases.network()]
    model = cases.seeded(nn.Sequential(*layers), seed)
    model[1].bias.requires_grad_(False)
    trained = [each for each in model.parameters() if each.requires_grad]
    return model, kvt.DistributedOptimizer(torch.optim.Adam(trained, 0.01), model, kv, **options)


def train(model, optimizer, steps):
    for step in steps:
        generator = torch.Generator().manual_seed(2 * step + optimizer.kv.rank)
        ids = torch.randint(30, (16, 2), generator=generator)
        optimizer.zero_grad()
        cases.loss_of(model, ids, ids.sum(1) % 2).backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("update_on", "compression", "joins"),
    [
        ("server", "2bit-auto", False),
        ("server", "topk", False),
        ("server", "bf16", True),
        ("worker", "2bit-auto", False),
        ("worker", "topk", False),
    ],
)
def test_a_wrapped_model_resumes_bit_for_bit(tmp_path, update_on, compression, joins):
    def worker(kv, resumed):
        model, optimizer = wrapped(kv, resumed, update_on=update_on, compression=compression)
        if resumed:
            assert kv.resume(tmp_path) == kv.rank
        else:
            train(model, optimizer, range(5))
            if joins:
                optimizer.join()
            kv.save(tmp_path, kv.rank)
        train(model, optimizer, range(5, 10))
        assert kv.resume(tmp_path) == kv.rank
        return model.state_dict(), model[0].table.contents().rows

    unbroken = run_job(lambda kv: worker(kv, 0))
    torch.testing.assert_close(run_job(lambda kv: worker(kv, 1)), unbroken, atol=0, rtol=0)


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_without_optimizer_state_a_load_is_like_a_new_optimizer(kv, tmp_path, update_on):
    model = cases.network()
    inner = torch.optim.Adam(model.parameters(), 0.01)
    optimizer = kvt.DistributedOptimizer(inner, model, kv, update_on=update_on)
    x, y = torch.randn(8, 8), torch.arange(8) % 2

    def step(model, optimizer):
        optimizer.zero_grad()
        cases.loss_of(model, x, y).backward()
        optimizer.step()

    step(model, optimizer)
    kv.save(tmp_path)
    local = cases.network(seed=1)
    local.load_state_dict(model.state_dict())
    step(model, optimizer)
    kv.load(tmp_path, optimizer_state=False)
    step(model, optimizer)
    step(local, torch.optim.Adam(local.parameters(), 0.01))
    torch.testing.assert_close(model.state_dict(), local.state_dict())


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_an_export_has_the_whole_state_dict_and_the_tables(kv, tmp_path, update_on):
    model, optimizer = wrapped(kv, 0, update_on=update_on, compression="2bit-auto")
    train(model, optimizer, range(3))
    optimizer.join()
    kv.save(tmp_path / "saved", {"loss": math.nan})
    run(PROGRAM, "checkpoint", "export", tmp_path / "saved", "--out", tmp_path / "model")
    contents = model[0].table.contents()
    dense = {name: each for name, each in model.state_dict().items() if not name.startswith("0.")}
    expected = dense | {
        "words.ids": torch.from_numpy(contents.ids),
        "words.rows": torch.from_numpy(contents.rows),
    }
    torch.testing.assert_close(load_file(tmp_path / "model"), expected, atol=0, rtol=0)


def test_a_load_leaves_the_scripts_settings_alone(tmp_path):
    def build(kv, lr, weight_decay):
        model = cases.Lookup(kvt.Embedding(kv, "t", 4, kvtrain.optim.SGD(lr=1), init="zeros"))
        inner = torch.optim.Adam(model.parameters(), lr, weight_decay=weight_decay)
        return model, kvt.DistributedOptimizer(inner, model, kv, update_on="worker")

    def step(model, optimizer, row):
        model.embedding(torch.tensor([row])).sum().backward()
        optimizer.step()
        return model.embedding.table.pull([row])[0, 0]

    with kvtrain.create("local") as kv:
        step(*(kept := build(kv, 0.1, 0.5)), row=1)
        kv.save(tmp_path)
    with kvtrain.create("local") as kv:
        kept = build(kv, 0.001, 0.25)
        kv.load(tmp_path)
        assert kept[1].param_groups[0]["weight_decay"] == 0.25
        assert step(*kept, row=2) == -1


def test_a_strict_load_refuses_a_checkpoint_that_lacks_a_buffer(kv, tmp_path):
    model, optimizer = wrapped(kv, 0)
    kv.save(tmp_path)
    model.register_buffer("added", torch.ones(1))
    with pytest.raises(ValueError, match=r"lacks \['added'\]"):
        kv.load(tmp_path)
    kv.load(tmp_path, strict=False)
    train(model, optimizer, range(1))


def test_a_save_has_what_was_loaded_into_the_model_since_its_last_step(kv, tmp_path):
    model = cases.network()
    model[0].requires_grad_(False)
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(model.parameters()), model, kv)
    model.load_state_dict(cases.network(seed=1).state_dict())
    kv.save(tmp_path)
    model.load_state_dict(cases.network(seed=2).state_dict())
    kv.load(tmp_path)
    optimizer.join()
    assert torch.equal(cases.flat(model), cases.flat(cases.network(seed=1)))


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_a_resume_after_a_warm_up_step_still_loads(tmp_path, update_on):
    def worker(kv, warms_up):
        model, optimizer = wrapped(kv, 0, update_on=update_on)
        train(model, optimizer, [99] if warms_up else range(4))
        kv.resume(tmp_path) if warms_up else kv.save(tmp_path)
        train(model, optimizer, [4])
        return model.state_dict()

    unbroken = run_job(lambda kv: worker(kv, warms_up=False))
    resumed = run_job(lambda kv: worker(kv, warms_up=True))
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
