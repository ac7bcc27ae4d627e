"""Other projects' clients of the Open Inference Protocol, unchanged, against `kvtrain serve`."""

import contextlib
import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
from jobs import ROOT, run
from model_server import predicted, serving, train_on_visits, visits, write_csv

PYTHON = ROOT / "build/clients-venv/bin/python"
# Two classes, three, and regression.
MODELS = list(
    itertools.product(["linear", "fm", "deepfm", "dlrm", "dcn"], ["bought", "size", "spent"])
)
ROWS = visits(300, 1)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """For each model, what `kvtrain predict` gives and what the clients got."""
    assert PYTHON.exists(), "run `make build/clients-venv/installed` first"
    folder = tmp_path_factory.mktemp("clients")
    data = write_csv(folder / "new.csv", ROWS)
    variables = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    expected, ports = [], []
    with contextlib.ExitStack() as stack:
        for model, label in MODELS:
            job = train_on_visits(
                folder / f"{model}-{label}", label, "--epochs=3", "--model", model
            )
            expected.append(predicted(job, data))
            server = serving(job, env=variables | {"KVTRAIN_SERVE_TOKEN": "token"})
            ports.append(stack.enter_context(server).port)
        script = Path(__file__).with_name("inference_clients.py")
        request = json.dumps({"ports": ports, "rows": ROWS})
        answers = json.loads(run(PYTHON, "-I", script, input=request, env=variables).stdout)
    return dict(zip(MODELS, zip(expected, answers, strict=True), strict=True))


@pytest.mark.parametrize("model", MODELS, ids="-".join)
def test_they_get_what_the_command_predicts(results, model):
    expected, got = results[model]
    assert expected.std(0).min() > 0.01
    assert len(got["answers"]) == 8
    for way, outputs in got["answers"].items():
        numbers = outputs["probabilities"] if got["classes"] else np.c_[outputs["prediction"]]
        np.testing.assert_allclose(numbers, expected, rtol=0, atol=1e-6, err_msg=way)
        if got["classes"]:
            assert outputs["prediction"] == [got["classes"][i] for i in expected.argmax(1)], way
