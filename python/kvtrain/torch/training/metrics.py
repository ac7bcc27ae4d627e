"""The user's own validation metrics, and the figure by which epochs are compared."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch

Metric = Callable[[Any, Any], float | torch.Tensor]

_BUILT_IN_MODES = {"loss": "min", "accuracy": "max", "auc": "max"}
# These have a meaning of their own in summary.json, in metrics.jsonl or in a checkpoint.
_RESERVED_NAMES = {
    *("epoch", "step", "lr", "loss", "train_loss", "examples", "valid_examples", "train_examples"),
    *("samples_per_second", "best_epoch", "epochs", "bytes_pushed", "bytes_pulled", "bytes_saved"),
    *("retries", "nonfinite_blocks", "train_seconds", "model", "batch_size", "seed", "optimizer"),
    *("schedule", "store", "compression", "workers", "device", "threads", "monitor"),
}


class Metrics:
    def __init__(
        self, functions: Mapping[str, Metric], monitor: str, mode: Literal["min", "max"] | None
    ) -> None:
        if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
            raise TypeError("metrics must be a dict of names and functions")
        for name in functions:
            if not isinstance(name, str) or name in _RESERVED_NAMES:
                raise ValueError(f"a metric cannot be named {name!r}; choose another name")
        if monitor not in functions and monitor not in _BUILT_IN_MODES:
            raise ValueError(
                f"monitor must be in {[*_BUILT_IN_MODES, *functions]}, not {monitor!r}"
            )
        self.functions = dict(functions)
        self.monitor = monitor
        self.mode = mode or _BUILT_IN_MODES.get(monitor)
        if self.mode not in ("min", "max"):
            raise ValueError(
                f'pass mode="max" if a higher {monitor} is better, or mode="min" if a lower one is'
            )

    def compute(self, outputs: Any, targets: Any) -> dict[str, float]:
        figures = {}
        for name, function in self.functions.items():
            value = function(outputs, targets)
            try:
                figures[name] = float(value)
            except (TypeError, ValueError, RuntimeError) as error:
                raise TypeError(f"metric {name!r} must return one number: {error}") from None
        return figures


def as_plain_copy(value: Any) -> Any:
    """A batch's output or target, on the CPU and in containers that can be sent to a worker."""
    if isinstance(value, torch.Tensor):
        return value.to("cpu", copy=True)
    if isinstance(value, Mapping):
        return {name: as_plain_copy(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain_copy(each) for each in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"metrics take tensors, or tuples and dicts of them, and not {type(value).__name__}"
    )


def concatenated(batches: Sequence[Any], device: torch.device) -> Any:
    """Joins plain copies as if they had been one batch."""
    first = batches[0]
    if isinstance(first, torch.Tensor):
        if any(each.shape[1:] != first.shape[1:] for each in batches):
            raise ValueError(
                "metrics get all batches joined, so outputs and targets may differ only in their "
                "first dimension; pad them, or have the model return less in eval mode"
            )
        return torch.cat([torch.atleast_1d(each) for each in batches]).to(device)
    if isinstance(first, dict):
        return {name: concatenated([each[name] for each in batches], device) for name in first}
    if not isinstance(first, list):
        return first if first is None else list(batches)
    if all(isinstance(each, str | int | float) for each in first):
        return list(itertools.chain.from_iterable(batches))
    return tuple(concatenated(column, device) for column in zip(*batches, strict=True))
