"""Holds `kvtrain train --model cnn` to PyTorch, step for step."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "benchmarks"))
import torch_peers  # noqa: E402

KVTRAIN = Path(os.environ.get("KVTRAIN_BINARY", ROOT / "build/release/bin/kvtrain"))
FASHION = Path("/usr/share/datasets/fashion-mnist")
CNN_WITHOUT_DROPOUT = """
layer { conv { channels: 16 kernel: 3 padding: 1 } }
layer { batch_norm { activation: RELU } }
layer { max_pool { kernel: 2 } }
layer { conv { channels: 32 kernel: 3 padding: 1 } }
layer { batch_norm { activation: RELU } }
layer { max_pool { kernel: 2 } }
layer { dense { units: 128 activation: RELU } }
layer { dense {} }
"""


def fashion_images():
    if not FASHION.is_dir():
        pytest.skip("Fashion-MNIST is not installed")
    with gzip.open(FASHION / "t10k-images-idx3-ubyte.gz") as images:
        pixels = np.frombuffer(images.read(16 + 128 * 784), np.uint8, offset=16)
    with gzip.open(FASHION / "t10k-labels-idx1-ubyte.gz") as labels:
        return pixels.reshape(128, 28, 28), np.frombuffer(labels.read(8 + 128), np.uint8, offset=8)


def read_model(job_dir):
    data = (job_dir / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            values = np.frombuffer(data[start + begin : start + end], "<f4")
            tensors[name] = torch.tensor(values).reshape(entry["shape"])
    return tensors


@pytest.fixture(params=["cpu", "cuda"])
def device(request, tmp_path):
    if request.param == "cuda" and "KVTRAIN_TEST_NEEDS_GPU" not in os.environ:
        (tmp_path / "empty.idx").touch()
        words = [KVTRAIN, "train", "--device=cuda", "--train=empty.idx"]
        error = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path).stderr
        if "cannot use device" in error:
            pytest.skip(error)
    return request.param


@pytest.mark.parametrize(
    "source",
    # Some seeds bring a near-tie in a ReLU or a pool, which rounding tips differently by processor.
    [fashion_images, lambda: torch_peers.generate_images(128, seed=7)],
    ids=["fashion", "generated"],
)
def test_ten_steps_give_the_losses_of_pytorch(device, source, tmp_path):
    images, labels = source()
    layers = tmp_path / "cnn.txtpb"
    layers.write_text(CNN_WITHOUT_DROPOUT)
    # An epoch is one batch, so each line of figures is one step's.
    flags = [
        *("--train", torch_peers.write_idx(tmp_path, "train", images[:64], labels[:64])),
        *("--valid", torch_peers.write_idx(tmp_path, "valid", images[64:], labels[64:])),
        *("--device", device, "--batch-size=64", "--schedule=constant"),
    ]
    torch_peers.train(KVTRAIN, tmp_path, *flags, "--model=cnn", "--lr=0", "--epochs=1")
    model = torch_peers.cnn(dropout=0).double()
    model.load_state_dict(read_model(tmp_path))
    model.bn1.reset_running_stats()
    model.bn2.reset_running_stats()
    steps = torch_peers.train(
        KVTRAIN, tmp_path, *flags, "--model", layers, "--lr=0.01", "--epochs=10"
    )

    inputs, targets = torch_peers.as_batch(images, labels)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    train_losses, valid_losses = [], []
    for _ in range(10):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model.train()(inputs[:64].double()), targets[:64])
        loss.backward()
        optimizer.step()
        train_losses.append(loss.item())
        logits = model.eval()(inputs[64:].double())
        valid_losses.append(torch.nn.functional.cross_entropy(logits, targets[64:]).item())

    print("largest gap:", np.abs(np.array([s["train_loss"] for s in steps]) - train_losses).max())
    assert train_losses[-1] < train_losses[0] - 0.5
    assert [step["train_loss"] for step in steps] == pytest.approx(train_losses, abs=1e-4)
    assert [step["loss"] for step in steps] == pytest.approx(valid_losses, abs=1e-4)
    for name, values in read_model(tmp_path).items():
        torch.testing.assert_close(values.double(), model.state_dict()[name], rtol=0, atol=1e-4)
