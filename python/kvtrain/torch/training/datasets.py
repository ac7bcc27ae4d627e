"""Reads a dataset that has a length and an index, each example once and with no padding."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset

from kvtrain.torch.training import random_state
from kvtrain.torch.training.loader import Batch, ReadOptions, Shard, start_process
from kvtrain.torch.training.samples import SAMPLE_SIZE, Sample, sample_of, stable_part


def count_examples(dataset: Any, name: str) -> int:
    if isinstance(dataset, DataLoader) or not hasattr(dataset, "__len__"):
        raise TypeError(
            f"{name} must be a dataset with a length and an index, or an IterableDataset, "
            f"not {type(dataset).__name__}"
        )
    if len(dataset) == 0:
        raise ValueError(f"{name} is empty")
    return len(dataset)


def hold_out(dataset: Any, count: int, seed: int | None) -> tuple[Dataset[Any], Dataset[Any]]:
    """Splits `count` examples off: random ones, or with no `seed` the last."""
    order = np.arange(len(dataset))
    if seed is not None:
        np.random.default_rng(seed).shuffle(order)
    kept, held = (np.sort(part).tolist() for part in np.split(order, [len(order) - count]))
    return Subset(dataset, kept), Subset(dataset, held)


def _count_batches(examples: int, batch_size: int) -> int:
    """A single example at the end joins the batch before it, for batch norm's sake."""
    whole, rest = divmod(examples, batch_size)
    return max(1, whole + (rest > 1))


class DatasetReader:
    """Whole batches go to the shards in turn, so they are the same for any number of workers."""

    sharded = False

    def __init__(
        self, dataset: Dataset[Any], name: str, options: ReadOptions, seed: int | None
    ) -> None:
        """With no `seed`, the examples keep their order."""
        self.examples = count_examples(dataset, name)
        self.batches = _count_batches(self.examples, options.batch_size)
        self._name = name
        self._options = options
        self._seed = seed
        self._order: tuple[int, torch.Tensor] | None = None
        self._wanted: list[list[int]] = []
        start = functools.partial(start_process, options.loader.get("worker_init_fn"))
        own: dict[str, Any] = {"batch_sampler": self._wanted, "worker_init_fn": start}
        self._loader = DataLoader(dataset, **options.loader | own)

    def open(self, epoch: int, shard: Shard, first: int) -> Iterator[Batch]:
        order, size = self._order_of(epoch)[shard.first_example :], shard.batch_size
        last = _count_batches(len(order), size) - 1
        self._wanted[:] = wanted = [
            order[index * size : None if index == last else (index + 1) * size].tolist()
            for index in range(shard.number, last + 1, shard.shards)[first:]
        ]
        # A DataLoader takes a seed from torch's generator as it starts. A resumed run must not
        # take one where the unbroken run took none: within an epoch, or for persistent processes.
        with torch.random.fork_rng([], enabled=first > 0 or self._loader.persistent_workers):
            return zip(map(len, wanted), iter(self._loader), strict=True)

    def identity(self) -> dict[str, Any]:
        if not self._options.check_data:
            return {}
        return {f"the content of {self._name}": self._sample()}

    def end_epoch(self) -> None:
        pass

    def _order_of(self, epoch: int) -> torch.Tensor:
        if self._order is None or self._order[0] != epoch:
            order = np.arange(self.examples)
            if self._seed is not None:
                np.random.default_rng([self._seed, epoch]).shuffle(order)
            self._order = epoch, torch.from_numpy(order)
        return self._order[1]

    def _sample(self) -> Sample:
        """Reads a few examples twice, in a process if training does, as datasets may rely on it."""
        indices = np.linspace(0, self.examples - 1, SAMPLE_SIZE).astype(int).tolist()
        loader: DataLoader[Any] = DataLoader(
            self._loader.dataset,
            batch_sampler=[indices, indices],
            num_workers=min(1, self._loader.num_workers),
            collate_fn=sample_of,
            worker_init_fn=self._loader.worker_init_fn,
            multiprocessing_context=self._loader.multiprocessing_context,
        )
        with random_state.preserved():
            return stable_part(*loader)
