"""Deals a dataset out to the workers, each example once and with no padding."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

Batch = tuple[list[Any], Any, int]
"""The model's inputs, the target, and the number of examples."""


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


def load(
    dataset: Dataset[Any],
    batches: list[list[int]],
    device: torch.device,
    loader_options: dict[str, Any],
) -> Iterator[Batch]:
    """Starts the loader at once, which takes a seed from torch's generator."""
    loaded = iter(DataLoader(dataset, batch_sampler=batches, **loader_options))
    return (_split(batch, len(each), device) for each, batch in zip(batches, loaded, strict=True))


class Shares:
    """Each epoch's batches. They go round the ranks whole, so they are alike for any number."""

    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int,
        seed: int,
        workers: int,
        device: torch.device,
        loader_options: dict[str, Any],
    ) -> None:
        self._size = count_examples(dataset, "train_set")
        self._batch_size = batch_size
        self._seed = seed
        self._load = functools.partial(load, dataset, device=device, loader_options=loader_options)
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
            order = np.random.default_rng([self._seed, epoch]).permutation(self._size)
            self._order = epoch, cut(torch.from_numpy(order), self._batch_size)
        if self._next != (epoch, share, index):
            # A run that is resumed within an epoch has had that epoch's seed taken already.
            with torch.random.fork_rng(devices=[], enabled=index > 0):
                self._batches = self._load(self._order[1][share :: len(self.counts)][index:])
        self._next = epoch, share, index + 1
        return next(self._batches)

    def close(self) -> None:
        """Lets the loader's processes go."""
        self._batches, self._next = iter(()), None


def _split(batch: Any, size: int, device: torch.device) -> Batch:
    if not isinstance(batch, list | tuple) or len(batch) < 2:
        raise TypeError("an example must be a tuple of the model's inputs and then the target")
    *inputs, target = _moved(batch, device)
    return inputs, target, size


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device)
    if type(value) in (list, tuple):
        return [_moved(each, device) for each in value]
    if type(value) is dict:
        return {name: _moved(each, device) for name, each in value.items()}
    return value
