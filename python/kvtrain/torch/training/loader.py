"""Reads chosen batches of a dataset through a `DataLoader`."""

import functools
import signal
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

Batch = tuple[list[Any], Any, int]
"""The model's inputs, the target, and the number of examples."""

_OWN_ORDER = "the Trainer orders the examples, by its seed= or with shuffle=False"
# By option: the value that changes nothing, and why any other is refused.
_REFUSED = {
    "sampler": (None, _OWN_ORDER),
    "batch_sampler": (None, _OWN_ORDER),
    "generator": (None, _OWN_ORDER),
    "in_order": (True, "the Trainer counts batches by their place"),
    "drop_last": (False, "the Trainer trains on every example in every epoch"),
}


class Loader:
    def __init__(
        self, dataset: Dataset[Any], device: torch.device, options: dict[str, Any]
    ) -> None:
        for name, (harmless, reason) in _REFUSED.items():
            if options.get(name, harmless) is not harmless:
                raise ValueError(f"fit takes no {name}: {reason}")
        start_worker = functools.partial(_start_worker, options.get("worker_init_fn"))
        self._batches: list[list[int]] = []
        own: dict[str, Any] = {"batch_sampler": self._batches, "worker_init_fn": start_worker}
        self._loader = DataLoader(dataset, **options | own)
        self._device = device

    def load(self, batches: list[list[int]]) -> Iterator[Batch]:
        """Ends any earlier reading. Starts at once, which takes a seed from torch's generator."""
        self._batches[:] = batches
        # Persistent processes take a seed only the first time, which for a resumed run is later.
        with torch.random.fork_rng(devices=[], enabled=self._loader.persistent_workers):
            loaded = iter(self._loader)
        pairs = zip(batches, loaded, strict=True)
        return (_split(batch, len(each), self._device) for each, batch in pairs)


def _start_worker(users_start: Callable[[int], None] | None, number: int) -> None:
    # A terminal signals the loader's processes too, and they must last until the run has saved.
    for each in (signal.SIGINT, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    if users_start:
        users_start(number)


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
