"""The data, the network and the flags that fashion_cnn.py and ddp_hook.py share.

Fashion-MNIST is by Xiao, Rasul and Vollgraf (Zalando Research, MIT licence). Debian's package
dataset-fashion-mnist installs it.
"""

import argparse
import gzip
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import TensorDataset


def flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--compression", default="none")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--examples", type=int, help="use only this many, for a quick run")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def load(folder: Path, part: str, examples: int | None) -> TensorDataset:
    def read(name: str, header: int) -> torch.Tensor:
        contents = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(contents), dtype=torch.uint8, offset=header)

    images, labels = read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8)
    return TensorDataset(images[:examples] / 255, labels[:examples].long())


def network() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU()]

    head = [
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128),
        nn.ReLU(),
        nn.Dropout(0.25),
        nn.Linear(128, 10),
    ]
    model = nn.Sequential(*block(1, 16), *block(16, 32), *head)
    return model.to(memory_format=torch.channels_last)
