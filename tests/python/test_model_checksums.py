"""An exported model has checksums, whichever way it was exported, and a damaged one is refused."""

import json
import struct

import numpy as np
import pytest
import torch
from jobs import PROGRAM, ROOT, run
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import kvtrain.torch as kvt

STORED = ROOT / "tests/fixtures/release-0.1"
DATA = STORED / "sensors.libsvm"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    flags = ["--model=fm", "--epochs=1", "--checkpoint-every=100"]
    run(PROGRAM, "train", "--train", DATA, "--job-dir", folder, *flags)
    return folder


def predict(model):
    return run(PROGRAM, "predict", "--job-dir", model, "--data", DATA, check=False)


def verify(model):
    return run(PROGRAM, "checkpoint", "verify", model, check=False)


def flipped(whole, offset):
    return whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :]


def test_one_wrong_bit_in_any_tensor_is_refused_by_name(folder, tmp_path):
    whole = (folder / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", whole)[0]
    header = json.loads(whole[8:start])
    del header["__metadata__"]
    assert any(name.endswith(".rows") for name in header)
    for name, entry in header.items():
        (tmp_path / "model").write_bytes(flipped(whole, start + entry["data_offsets"][1] - 1))
        result = predict(tmp_path / "model")
        assert (result.returncode, result.stdout) == (2, "")
        assert f"'{name}' does not match its checksum" in result.stderr


def test_damage_to_the_header_or_the_length_is_refused(folder, tmp_path):
    whole = (folder / "model.safetensors").read_bytes()
    words = [b"kvtrain_checksums", b"kvtrain_header_checksum", b'"classes":"[\\"0', b'"F32', b'"fm']
    damaged = [flipped(whole, whole.index(word) + len(word) - 1) for word in words]
    for each in [*damaged, whole[:-1], whole + b"\0"]:
        (tmp_path / "model").write_bytes(each)
        result = predict(tmp_path / "model")
        assert result.returncode == 2
        assert "damaged" in result.stderr or "cut off" in result.stderr


def test_a_copy_by_the_safetensors_library_is_whole_until_a_value_changes(folder, tmp_path):
    with safe_open(folder / "model.safetensors", "np") as model:
        metadata = model.metadata()
    tensors = load_file(folder / "model.safetensors")
    save_file(tensors, tmp_path / "copy", metadata)
    assert predict(tmp_path / "copy").stdout == predict(folder).stdout != ""
    name = next(name for name in tensors if name.endswith(".rows"))
    save_file(tensors | {name: np.negative(tensors[name])}, tmp_path / "copy", metadata)
    assert predict(tmp_path / "copy").returncode == 2


def test_the_exports_of_a_checkpoint_and_of_a_trainer_have_them_too(folder, tmp_path, kv):
    run(PROGRAM, "checkpoint", "export", folder, "--out", tmp_path / "exported")
    model = torch.nn.Linear(2, 1)
    trainer = kvt.Trainer(
        model, torch.optim.SGD(model.parameters(), 0.1), torch.nn.MSELoss(), kv, tmp_path
    )
    trainer.fit(torch.utils.data.TensorDataset(torch.ones(4, 2), torch.ones(4, 1)), epochs=1)
    for path in tmp_path / "exported", tmp_path / "model.safetensors":
        assert "is whole" in verify(path).stdout
        path.write_bytes(flipped(path.read_bytes(), path.stat().st_size - 1))
        assert "does not match its checksum" in verify(path).stderr


def test_verify_does_not_vouch_for_a_model_without_them():
    result = verify(STORED / "csv-fm.safetensors")
    assert result.returncode == 2
    assert "it has no checksums" in result.stderr
