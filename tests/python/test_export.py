"""Exports that stream, and tables that are stored or exported in smaller types."""

import csv
import io
import sys

import numpy as np
import pytest
import torch
from jobs import PROGRAM, ROOT, run
from safetensors import safe_open
from safetensors.torch import load_file
from torch.utils.data import TensorDataset

import kvtrain.torch as kvt

DATA = ROOT / "tests/fixtures/release-0.1/sensors.libsvm"


def train(folder, *flags, check=True):
    common = ["--train", DATA, "--model=fm", "--epochs=2", "--job-dir", folder]
    return run(PROGRAM, "train", *common, *flags, check=check)


def export(checkpoint, out, dtype, check=True):
    flags = ["--out", out, "--export-dtype", dtype]
    return run(PROGRAM, "checkpoint", "export", checkpoint, *flags, check=check)


def probabilities(model):
    output = run(PROGRAM, "predict", "--job-dir", model, "--data", DATA).stdout
    return np.array([row[1:] for row in csv.reader(io.StringIO(output))][1:], float)


def format_of(model):
    with safe_open(model, "pt") as file:
        return file.metadata()["kvtrain_format"]


def assert_holds(compact, exact, dtype):
    tables = [name.removesuffix("rows") for name in exact if name.endswith(".rows")]
    assert tables
    for table in tables:
        rows, wanted = compact.pop(table + "rows"), exact.pop(table + "rows")
        if dtype == "bf16":
            assert torch.equal(rows, wanted.bfloat16())
            continue
        scales = compact.pop(table + "scales")[:, None]
        assert torch.equal(scales, wanted.abs().amax(1, keepdim=True) / 127)
        assert torch.equal(rows, (wanted / scales).nan_to_num(0).round().to(torch.int8))
    torch.testing.assert_close(compact, exact, atol=0, rtol=0)


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exact")
    train(folder)
    return folder


@pytest.mark.parametrize("dtype", ["bf16", "int8"])
def test_train_and_export_write_the_same_smaller_model_and_predict_reads_it(exact, tmp_path, dtype):
    train(tmp_path, "--export-dtype", dtype)
    export(exact, tmp_path / "exported", dtype)
    model, whole = tmp_path / "model.safetensors", exact / "model.safetensors"
    assert model.read_bytes() == (tmp_path / "exported").read_bytes()
    assert (format_of(whole), format_of(model)) == ("2", "3")
    assert_holds(load_file(model), load_file(whole), dtype)
    assert 0 < np.abs(probabilities(model) - probabilities(whole)).max() < 0.01


@pytest.mark.parametrize("dtype", ["bf16", "int8"])
def test_the_trainer_exports_in_a_smaller_type(kv, tmp_path, dtype):
    model = torch.nn.Sequential(kvt.EmbeddingBag(kv, "t", 8), torch.nn.Linear(8, 2))
    model[0].table.assign([-5], torch.zeros(1, 8))
    optimizer = torch.optim.Adagrad(model.parameters(), 0.1)
    data = TensorDataset(torch.arange(300).view(100, 3), torch.arange(100) % 2)
    loss = torch.nn.CrossEntropyLoss()
    kvt.Trainer(model, optimizer, loss, kv, tmp_path, export_dtype=dtype).fit(data, epochs=1)
    wanted = {name.replace("0.", "t."): each for name, each in model.state_dict().items()}
    assert_holds(load_file(tmp_path / "model.safetensors"), wanted, dtype)
    assert format_of(tmp_path / "model.safetensors") == "3"
    run(PROGRAM, "checkpoint", "verify", tmp_path / "model.safetensors")


def test_bf16_rows_train_alike_on_any_servers_and_resume_only_as_such(exact, tmp_path):
    train(tmp_path / "one", "--row-dtype=bf16")
    train(tmp_path / "three", "--row-dtype=bf16", "--workers=1", "--servers=3")
    model = tmp_path / "one/model.safetensors"
    assert model.read_bytes() == (tmp_path / "three/model.safetensors").read_bytes()
    rows = [each for name, each in load_file(model).items() if name.endswith(".rows")]
    assert [torch.equal(each, each.bfloat16().float()) for each in rows] == [True, True]
    assert np.abs(probabilities(model) - probabilities(exact)).max() < 0.05

    refused = train(tmp_path / "one", "--resume", check=False)
    assert refused.returncode == 2
    assert "--row-dtype was bf16 and is now fp32" in refused.stderr


def test_wrong_types_are_refused(kv, tmp_path):
    for flag in "--row-dtype", "--export-dtype":
        refused = train(tmp_path, flag, "fp16", check=False)
        assert (refused.returncode, f"{flag}: unknown type 'fp16'" in refused.stderr) == (2, True)
    kv.init("w", np.ones(3))
    kv.save(tmp_path)
    assert "is for tables" in export(tmp_path, tmp_path / "out", "int8", check=False).stderr
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    with pytest.raises(ValueError, match="is for tables"):
        kvt.Trainer(model, optimizer, torch.nn.MSELoss(), kv, tmp_path, export_dtype="int8")


def test_an_export_holds_much_less_than_its_table(kv, tmp_path):
    table, rows = kv.table("t", 256), np.ones((50_000, 256), np.float32)
    for first in range(0, 250_000, len(rows)):
        table.assign(np.arange(first, first + len(rows)), rows)
    kv.save(tmp_path)
    # A child's peak starts at its parent's size, so a small process starts the command.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [PROGRAM, "checkpoint", "export", tmp_path, "--out", tmp_path / "model"]
    peak = 1024 * int(run(sys.executable, "-c", measure, *command).stdout.split()[-1])
    assert peak < (tmp_path / "model").stat().st_size / 2


def test_a_model_in_a_bucket_is_exported_predicted_from_and_loaded(s3, exact, kv, tmp_path):
    local, remote = tmp_path / "model", f"{s3.url}/models/small.safetensors"
    for out in local, remote:
        export(exact, out, "int8")
    assert s3.get(remote) == local.read_bytes()
    assert np.array_equal(probabilities(remote), probabilities(local))
    tensors = load_file(local)
    name = next(name for name in tensors if name.endswith(".scales")).removesuffix(".scales")
    rows = kvt.Embedding.from_pretrained(kv, name, remote)(tensors[f"{name}.ids"])
    assert torch.equal(rows, tensors[f"{name}.rows"] * tensors[f"{name}.scales"][:, None])
