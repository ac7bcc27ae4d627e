"""What release 0.1 stored still opens whole. tests/fixtures/README.md says how it was made."""

import csv
import io
import json
import shutil
import sys

import numpy as np
import pytest
from jobs import PROGRAM, ROOT, run, started
from safetensors.numpy import load_file

STORED = ROOT / "tests/fixtures/release-0.1"

COMMON = ["--batch-size=16", "--epochs=3", "--threads=1", "--checkpoint-every=11"]
FLAGS = {
    "csv-fm": [
        *["--train", STORED / "shop.csv", "--label=bought", "--ignore=spent"],
        *["--valid-fraction=0.2", "--model=fm", "--embedding-dim=2"],
    ],
    "csv-regression": [
        *["--train", STORED / "shop.csv", "--label=spent", "--task=regress", "--embedding-dim=2"]
    ],
    "libsvm-linear": ["--train", STORED / "sensors.libsvm"],
}
STOPPED = ["csv-fm", "libsvm-linear"]


def cells(text):
    header, *rows = csv.reader(io.StringIO(text))
    if len(header) == 1:
        return header, [], np.array(rows, float)
    return header, [row[0] for row in rows], np.array([row[1:] for row in rows], float)


def assert_predicts_as_released(model, name):
    data = STORED / ("shop-new.csv" if name.startswith("csv") else "sensors-new.libsvm")
    *words, numbers = cells(run(PROGRAM, "predict", "--job-dir", model, "--data", data).stdout)
    *expected_words, expected = cells((STORED / f"{name}.predictions.csv").read_text())
    assert words == expected_words
    # Processors round sums differently.
    np.testing.assert_allclose(numbers, expected, rtol=1e-4)


@pytest.mark.parametrize("name", FLAGS)
def test_a_model_predicts_as_it_did(name):
    assert_predicts_as_released(STORED / f"{name}.safetensors", name)


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_resumes_to_the_model_of_the_unbroken_one(tmp_path, name):
    folder = shutil.copytree(STORED / f"{name}-stopped", tmp_path / "run")
    result = run(PROGRAM, "train", "--job-dir", folder, "--resume", *COMMON, *FLAGS[name])
    assert "resuming at step 11" in result.stdout
    assert_predicts_as_released(folder, name)
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["epoch"] for line in lines] == [1, 2, 3]


@pytest.mark.parametrize("name", STOPPED)
def test_a_new_run_starts_from_its_values_and_reads_data_by_its_rules(tmp_path, name):
    stopped, exported = STORED / f"{name}-stopped", tmp_path / "exported.safetensors"
    run(PROGRAM, "checkpoint", "export", stopped, "--out", exported)
    flags = [*FLAGS[name], "--epochs=1", "--lr=1e-12"]
    run(PROGRAM, "train", "--job-dir", tmp_path / "run", "--init-from", stopped, *flags)
    before, after = (
        cells(run(PROGRAM, "predict", "--job-dir", model, "--data", FLAGS[name][1]).stdout)[2]
        for model in (exported, tmp_path / "run")
    )
    assert before.std() > 0.1
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_a_trainer_with_a_table_resumes_to_the_model_of_the_unbroken_run(tmp_path):
    folder = shutil.copytree(STORED / "trainer-stopped", tmp_path / "run")
    assert "step 7" in run(sys.executable, STORED / "trainer_script.py", folder).stdout
    model = load_file(folder / "model.safetensors")
    expected = load_file(STORED / "trainer.safetensors")
    assert model.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(model[name], values, atol=1e-4, err_msg=name)


def test_a_scheduler_takes_up_the_job(tmp_path):
    shutil.copy(STORED / "scheduler.state", tmp_path)
    shape = ["--workers=1", "--servers=2", "--replicas=2", "--partitions=2"]
    with started(PROGRAM, "scheduler", *shape, "--job-dir", tmp_path) as scheduler:
        assert "listening" in scheduler.stdout.readline()
        job = json.loads(run(PROGRAM, "status", "--job-dir", tmp_path, "--json").stdout)
    assert job["phase"] == "running"
    servers = [node for node in job["nodes"] if node["role"] == "server"]
    assert [(node["primaries"], node["backups"]) for node in servers] == [(1, 1), (1, 1)]
    assert [node["rank"] for node in job["nodes"] if node["role"] == "worker"] == [0]
