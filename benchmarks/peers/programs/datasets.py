"""The data as PyTorch's contenders get it: in memory, and prepared before any clock starts."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import torch

FASHION = Path("/usr/share/datasets/fashion-mnist")
NUMBERS = 13

# A model's inputs, and then the labels.
Examples = tuple[torch.Tensor, ...]


def fashion(part: str) -> Examples:
    def read(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    return read("images-idx3", 16).view(-1, 1, 28, 28) / 255, read("labels-idx1", 8).long()


def clicks(train: str, valid: str) -> tuple[Examples, Examples]:
    """As in kvtrain, a number gives its standardised value, and an id for its range."""
    parts = [pd.read_csv(path, sep="\t", header=None) for path in (train, valid)]
    table = pd.concat(parts)
    counts = table.iloc[:, 1 : 1 + NUMBERS]
    numbers = ((counts - counts.mean()) / counts.std()).clip(-8, 8).fillna(0)
    columns = pd.concat([np.floor(4 * np.log2(1 + counts)), table.iloc[:, 1 + NUMBERS :]], axis=1)
    codes = np.stack([pd.factorize(columns[name])[0] + 1 for name in columns], axis=1)
    sizes = codes.max(axis=0) + 1
    whole = (
        torch.tensor(codes + np.cumsum(sizes) - sizes).contiguous(),
        torch.tensor(numbers.to_numpy(np.float32)).contiguous(),
        torch.tensor(table[0].to_numpy(np.float32)),
    )
    split = len(parts[0])
    return tuple(each[:split] for each in whole), tuple(each[split:] for each in whole)


def shuffled_batches(
    examples: Examples, rank: int, workers: int, size: int, seed: int
) -> list[Examples]:
    order = torch.randperm(len(examples[0]), generator=torch.Generator().manual_seed(seed))
    return list(zip(*(each[order[rank::workers]].split(size) for each in examples), strict=True))
