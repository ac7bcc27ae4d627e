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
DIM = 16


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


class DeepFm(nn.Module):
    """The columns' tables are laid end to end, so that a step needs only two sparse all-reduces."""

    def __init__(self, rows: int, fields: int, numbers: int) -> None:
        super().__init__()
        self.weights = nn.Embedding(rows, 1, sparse=True)
        self.factors = nn.Embedding(rows, DIM, sparse=True)
        nn.init.zeros_(self.weights.weight)
        nn.init.normal_(self.factors.weight, std=0.01)
        self.numbers = nn.Linear(numbers, 1)
        self.pairs = nn.Linear(DIM, 1)
        nn.init.ones_(self.pairs.weight)
        inputs = fields * DIM + numbers
        self.top = nn.Sequential(
            nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, ids: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        factors = self.factors(ids)
        pairs = (factors.sum(1).square() - factors.square().sum(1)) / 2
        deep = self.top(torch.cat([factors.flatten(1), numbers], 1))
        return (self.weights(ids).sum(1) + self.numbers(numbers) + self.pairs(pairs) + deep)[:, 0]


def write_clicks(path: Path, count: int, seed: int) -> tuple[torch.Tensor, ...]:
    """Writes random records in Criteo's layout, with Zipf ids. Returns them for DeepFm."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, count)
    numbers = random.integers(0, 10, (count, 13))
    categories = random.zipf(1.2, (count, 26)) % 100_000
    np.savetxt(path, np.column_stack([labels, numbers, categories]), "%d", delimiter="\t")
    # As in kvtrain, a number gives an id too.
    columns = np.column_stack([numbers, categories]) + 100_000 * np.arange(39)
    ids = np.unique(columns, return_inverse=True)[1].reshape(columns.shape)
    standardised = (numbers - numbers.mean()) / numbers.std()
    return torch.tensor(ids), torch.tensor(standardised).float(), torch.tensor(labels).float()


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
