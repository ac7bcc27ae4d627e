"""Deals a dataset out to the workers, each example once and with no padding."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from kvtrain.torch.training.loader import Batch, Loader


def count_examples(dataset: Any, name: str) -> int:
    if isinstance(dataset, IterableDataset | DataLoader) or not hasattr(dataset, "__len__"):
        raise TypeError(
            f"{name} must be a dataset with a length and an index, not {type(dataset).__name__}"
        )
    if len(dataset) == 0:
        raise ValueError(f"{name} is empty")
    return len(dataset)


def cut(order: torch.Tensor, batch_size: int) -> list[list[int]]:
    """All workers' batches. A single example at the end joins the one before, for batch norm."""
    batches: list[list[int]] = [batch.tolist() for batch in order.split(batch_size)]
    if len(batches) > 1 and len(order) % batch_size == 1:
        batches[-2:] = [batches[-2] + batches[-1]]
    return batches


class ShardedLoader:
    """Each epoch's batches. They go round the ranks whole, so they are alike for any number."""

    def __init__(
        self, loader: Loader, size: int, batch_size: int, seed: int | None, workers: int
    ) -> None:
        """With no `seed`, the examples keep their order."""
        self._loader = loader
        self._size = size
        self._batch_size = batch_size
        self._seed = seed
        total = len(cut(torch.arange(self._size), batch_size))
        self.counts = [len(range(share, total, workers)) for share in range(workers)]
        self._order: tuple[int, list[list[int]]] | None = None
        self._batches: Iterator[Batch] = iter(())
        self._next: tuple[int, int, int] | None = None

    def steps(self, epoch: int, batches: int) -> int:
        """Those that all workers together need for the earlier epochs and this many batches."""
        return epoch * self.counts[0] - (-batches // len(self.counts))

    def batch(self, epoch: int, share: int, index: int) -> Batch:
        if self._order is None or self._order[0] != epoch:
            order = np.arange(self._size)
            if self._seed is not None:
                np.random.default_rng([self._seed, epoch]).shuffle(order)
            self._order = epoch, cut(torch.from_numpy(order), self._batch_size)
        if self._next != (epoch, share, index):
            # A run that is resumed within an epoch has had that epoch's seed taken already.
            with torch.random.fork_rng(devices=[], enabled=index > 0):
                self._batches = self._loader.load(self._order[1][share :: len(self.counts)][index:])
        self._next = epoch, share, index + 1
        return next(self._batches)

    def close(self) -> None:
        """Lets the loader's processes go, unless they are persistent."""
        self._batches, self._next = iter(()), None
