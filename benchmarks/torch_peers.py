"""PyTorch's versions of the built-in models, and the files that kvtrain trains them on."""

import json
import subprocess
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

CLASSES = 10


def mlp() -> nn.Module:
    layers = OrderedDict(
        flatten=nn.Flatten(),
        fc1=nn.Linear(784, 256),
        relu1=nn.ReLU(),
        fc2=nn.Linear(256, 128),
        relu2=nn.ReLU(),
        fc3=nn.Linear(128, CLASSES),
    )
    return nn.Sequential(layers)


def cnn(dropout: float = 0.25) -> nn.Module:
    layers = OrderedDict(
        conv1=nn.Conv2d(1, 16, 3, padding=1),
        bn1=nn.BatchNorm2d(16),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(16, 32, 3, padding=1),
        bn2=nn.BatchNorm2d(32),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(32 * 7 * 7, 128),
        relu3=nn.ReLU(),
        dropout=nn.Dropout(dropout),
        fc2=nn.Linear(128, CLASSES),
    )
    return nn.Sequential(layers)


def generate_images(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images of 28 by 28 bytes, in which each class has a bright band of its own."""
    labels = (np.arange(count) % CLASSES).astype(np.uint8)
    images = np.random.default_rng(seed).integers(0, 160, (count, 28, 28), dtype=np.uint8)
    images[np.arange(28) // 2 - 4 == labels[:, None]] += 60
    return images, labels


def write_idx(folder: Path, name: str, images: np.ndarray, labels: np.ndarray) -> Path:
    """Writes both files, and returns the path of the images."""
    for suffix, array in (("labels-idx1-ubyte", labels), ("images-idx3-ubyte", images)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (folder / f"{name}-{suffix}").write_bytes(header + array.tobytes())
    return folder / f"{name}-images-idx3-ubyte"


def as_batch(images: np.ndarray, labels: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(images).unsqueeze(1) / 255, torch.tensor(labels).long()


def train(command: Path, job_dir: Path, *flags: object) -> list[dict[str, Any]]:
    """Runs `kvtrain train`, and returns each epoch's figures."""
    words = [command, "train", "--overwrite", "--job-dir", job_dir, *flags]
    subprocess.run([str(word) for word in words], check=True, stdout=subprocess.PIPE, timeout=120)
    return [json.loads(line) for line in (job_dir / "metrics.jsonl").read_text().splitlines()]
