"""Deals a dataset out to the workers, each example once and with no padding."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from kvtrain.store import KVStore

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


def deal(batches: list[list[int]], kv: KVStore) -> list[list[int]]:
    """This worker's. They go round the workers whole, so they are alike for any number."""
    return batches[kv.rank :: kv.num_workers]


def load(
    dataset: Dataset[Any],
    batches: list[list[int]],
    device: torch.device,
    loader_options: dict[str, Any],
) -> Iterator[Batch]:
    loader = DataLoader(dataset, batch_sampler=batches, **loader_options)
    for indices, batch in zip(batches, loader, strict=True):
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            raise TypeError("an example must be a tuple of the model's inputs and then the target")
        *inputs, target = _moved(batch, device)
        yield inputs, target, len(indices)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device)
    if type(value) in (list, tuple):
        return [_moved(each, device) for each in value]
    if type(value) is dict:
        return {name: _moved(each, device) for name, each in value.items()}
    return value
