"""A model's keys do not depend on whether it is compiled."""

import runpy

import pytest
import torch
from jobs import PROGRAM, ROOT, run
from safetensors.torch import load_file

import kvtrain

STORED = ROOT / "tests/fixtures/release-0.1"
script = runpy.run_path(str(STORED / "compiled_script.py"))


class Compiled(torch.nn.Module):
    """Has the names that torch.compile gives, without its cost."""

    def __init__(self, model):
        super().__init__()
        self._orig_mod = model

    def forward(self, ids):
        return self._orig_mod(ids)


def runs_on(kv, wrap):
    models = [wrap(script["new_model"]()) for _ in script["SIDES"]]
    return [
        (model, script["new_optimizer"](model, kv, side))
        for model, side in zip(models, script["SIDES"], strict=True)
    ]


def finish(source, target, wrap, steps):
    """Resumes, takes the steps, saves again, and returns the models' sums."""
    with kvtrain.create("local", timeout=20) as kv:
        runs = runs_on(kv, wrap)
        kv.load(source)
        for model, optimizer in runs:
            script["train"](model, optimizer, steps)
            # Both counts go on from the stored run's two steps.
            states = optimizer.state_dict()["state"].values()
            (batches,) = (each for name, each in model.named_buffers() if "batches" in name)
            taken = max(steps, default=1) + 1
            assert {int(each["step"]) for each in states} == {int(batches)} == {taken}
        kv.save(target)
        return [script["sums"](model) for model, _ in runs]


def arrays_in(folder):
    """The dense keys' values, optimizer state, views and residuals, under plain names."""
    return {
        name.replace("_orig_mod.", ""): array
        for file in folder.glob("checkpoint-*/*.safetensors")
        for name, array in load_file(file).items()
        if name.endswith(("/values", "/state", "/view", "/residual"))
    }


@pytest.mark.parametrize("first", [Compiled, lambda model: model], ids=["compiled", "plain"])
def test_the_releases_checkpoint_of_a_compiled_model_resumes_in_either_form(tmp_path, first):
    finish(STORED / "compiled-stopped", tmp_path / "second", first, [])
    stored, kept = arrays_in(STORED / "compiled-stopped"), arrays_in(tmp_path / "second")
    assert sum(name.endswith("residual") for name in stored) == 3
    torch.testing.assert_close({name: kept[name] for name in stored}, stored, rtol=0, atol=0)

    finish(tmp_path / "second", tmp_path / "third", first, [2])
    second = (lambda model: model) if first is Compiled else Compiled
    sums = finish(tmp_path / "third", tmp_path / "fourth", second, [3])
    assert sums == finish(STORED / "compiled-stopped", tmp_path / "unbroken", Compiled, [2, 3])


def test_it_is_exported_under_the_plain_models_names(tmp_path):
    out = tmp_path / "model.safetensors"
    run(PROGRAM, "checkpoint", "export", STORED / "compiled-stopped", "--out", out)
    names = script["new_model"]().state_dict()
    assert set(load_file(out)) == {f"{side}/{name}" for side in script["SIDES"] for name in names}
