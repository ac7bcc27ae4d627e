import collections
import json
import shutil

import pytest
import self_killing_trainer
import torch
from jobs import launch, script
from safetensors.torch import load_file
from torch.utils.data import TensorDataset

import kvtrain


def fit_alone(folder, seed=0, **options):
    torch.manual_seed(seed)
    with kvtrain.create("local", timeout=20) as kv:
        return self_killing_trainer.fit(kv, folder, **options)[0]


class Interrupted(TensorDataset):
    def __init__(self, after):
        super().__init__(*self_killing_trainer.examples(self_killing_trainer.EXAMPLES))
        self.left = after

    def __getitem__(self, index):
        self.left -= 1
        if self.left < 0:
            raise KeyboardInterrupt
        return super().__getitem__(index)


def model_of(folder):
    return (folder / "model.safetensors").read_bytes()


def epochs_of(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(line["epoch"], line["step"], line["train_loss"], line["lr"]) for line in lines]


@pytest.mark.parametrize(("update_on", "every"), [("server", 35), ("server", 25), ("worker", 35)])
def test_a_resumed_run_restores_its_scheduler_buffers_and_random_state(
    tmp_path, monkeypatch, update_on, every
):
    options = {"update_on": update_on, "compression": "2bit-auto"}
    fit_alone(tmp_path / "unbroken", **options)
    options["checkpoint_every"] = every
    with pytest.raises(KeyboardInterrupt):
        fit_alone(tmp_path / "run", train_set=Interrupted(after=60 * 8), **options)
    monkeypatch.setenv("KVTRAIN_RESUME", "1")
    summary = fit_alone(tmp_path / "run", seed=1, **options)
    assert summary["train_examples"] == self_killing_trainer.EPOCHS * self_killing_trainer.EXAMPLES
    assert model_of(tmp_path / "run") == model_of(tmp_path / "unbroken")
    assert epochs_of(tmp_path / "run") == epochs_of(tmp_path / "unbroken")


def test_init_from_starts_a_new_run_from_the_values_of_another(tmp_path):
    first = fit_alone(tmp_path / "first", checkpoint_every=1000)
    few = {"train_set": TensorDataset(*self_killing_trainer.examples(8, seed=5)), "epochs": 1}
    second = fit_alone(tmp_path / "second", seed=1, init_from=tmp_path / "first", **few)
    assert second["train_examples"] == 8
    assert second["accuracy"] == pytest.approx(first["accuracy"], abs=0.03)
    assert fit_alone(tmp_path / "scratch", seed=1, **few)["accuracy"] < first["accuracy"] - 0.1
    shutil.rmtree(tmp_path / "scratch" / "checkpoints")
    with pytest.raises(ValueError, match="no checkpoint to resume from"):
        fit_alone(tmp_path / "scratch", resume=True)


def test_a_restarted_worker_ends_with_the_model_of_the_others(tmp_path):
    """With update_on="worker" the servers do not hold it, so it comes from another worker."""
    folder, notes = tmp_path / "run", tmp_path / "run-notes"
    flags = ["--min-workers", 1, "--max-restarts", 1]
    options = json.dumps({"update_on": "worker", "checkpoint_every": 20, "margin": 1})
    signals = json.dumps({0: [130, "SIGKILL"]})
    launch(
        self_killing_trainer.__file__, folder, options, signals, flags=[*flags, "--job-dir", folder]
    )

    assert (notes / "signalled-0").exists()
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["train_examples"] == self_killing_trainer.EPOCHS * self_killing_trainer.EXAMPLES
    assert summary["valid_examples"] == 400
    assert summary["accuracy"] >= 0.995
    assert [epoch for epoch, *_ in epochs_of(folder)] == [1, 2, 3, 4]
    reads = collections.Counter(
        line for path in notes.glob("read-*") for line in path.read_text().split()
    )
    assert len(reads) == self_killing_trainer.EXAMPLES
    assert min(reads.values()) == self_killing_trainer.EPOCHS
    assert (notes / "read-0-1").exists()
    models = [torch.load(path) for path in notes.glob("model-*")]
    assert len(models) == 2
    for model in models:
        torch.testing.assert_close(
            dict(model), load_file(folder / "model.safetensors"), atol=0, rtol=0
        )


def test_a_restarted_worker_enters_a_loop_of_its_own_at_the_next_join(tmp_path):
    text = f"""
        import os, pathlib, torch, kvtrain, kvtrain.torch as kvt
        kv = kvtrain.create()
        notes = pathlib.Path({str(tmp_path)!r})
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        inner = torch.optim.Adam(model.parameters())
        opt = kvt.DistributedOptimizer(inner, model, kv, update_on="worker", overlap=True)
        kv.init("back", torch.zeros(1), reduction=True)
        while not kv.pull("back").item():
            for _ in range(3):
                opt.zero_grad()
                model(torch.randn(8, 4)).sin().sum().backward()
                opt.step()
                if kv.rank == 0 and not kv.restarted:
                    os.kill(os.getpid(), 9)
            kv.push("back", torch.tensor([float(kv.restarted)]))
            opt.join()
        torch.save((model.state_dict(), inner.state_dict()["state"]), notes / str(kv.rank))
    """
    launch(*script(text), flags=["--max-restarts", 1, "--job-dir", tmp_path / "job"])
    restarted, veteran = (torch.load(tmp_path / rank) for rank in "01")
    torch.testing.assert_close(restarted, veteran, atol=0, rtol=0)
    assert restarted[1][0]["step"] >= 6


@pytest.mark.parametrize("victim", [0, 1])
def test_a_worker_that_dies_in_a_save_aborts_only_that_save(tmp_path, victim):
    # Its residual goes over the limit on a file's size, which kills it in the middle of its write.
    text = f"""
        import resource, signal, numpy as np, kvtrain
        kv = kvtrain.create()
        folder = {str(tmp_path / "saved")!r}
        kv.init("w", np.zeros(10000, np.float32))
        kv.set_gradient_compression("2bit")
        kv.push("w", np.ones(10000, np.float32))
        kv.save(folder, "first")
        if kv.rank == {victim}:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
        try:
            kv.save(folder, "second")
        except kvtrain.SaveAbortedError as error:
            print(error)
        assert kv.load(folder) == "first"
        kv.save(folder, "third")
        assert kv.load(folder) == "third"
    """
    flags = ["--min-workers", 1, "--job-dir", tmp_path / "job"]
    assert f"worker {victim} was lost during it" in launch(*script(text), flags=flags).stdout
    names = sorted(path.name for path in (tmp_path / "saved").iterdir())
    assert names == ["checkpoint-000001", "checkpoint-000002"]
