"""Calls a model on a batch of tuples or of dicts."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from kvtrain.torch.training.terminal import warn

_USUAL_TARGETS = ("label", "labels", "target", "y")


class Forward:
    def __init__(self, model: torch.nn.Module, target: str | None) -> None:
        """`target` is the key of the target in examples that are dicts."""
        self.device = next(model.parameters()).device
        self._model = model
        self._target = target
        parameters = inspect.signature(model.forward).parameters.values()
        named = [
            each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self._names = {each.name for each in named}
        self._required = [each.name for each in named if each.default is each.empty]
        self._takes_any_name = any(each.kind == each.VAR_KEYWORD for each in parameters)
        self._unused: set[str] = set()

    def __call__(self, batch: Any) -> tuple[Any, Any]:
        """Returns the model's output, and the target."""
        if isinstance(batch, Mapping):
            return self._call_with_dict(moved(dict(batch), self.device))
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            raise TypeError(
                "an example must be a dict, or a tuple of the model's inputs and then the target"
            )
        if self._target is not None:
            raise ValueError("target= is for examples that are dicts, and these are tuples")
        *inputs, target = moved(list(batch), self.device)
        return self._model(*inputs), target

    def _call_with_dict(self, batch: dict[str, Any]) -> tuple[Any, Any]:
        key = self._target_key(batch)
        inputs = {name: each for name, each in batch.items() if name != key or name in self._names}
        missing = [name for name in self._required if name not in inputs]
        if not missing and self._takes_any_name:
            return self._model(**inputs), batch[key]
        if not missing and self._names & inputs.keys():
            if unused := inputs.keys() - self._names - self._unused:
                warn(f"the model's forward has no argument for {sorted(unused)} of an example")
                self._unused |= unused
            return self._model(
                **{name: inputs[name] for name in self._names & inputs.keys()}
            ), batch[key]
        if len(self._required) > 1:
            raise TypeError(
                f"the model's forward needs {missing}, and an example has {list(batch)}"
            )
        return self._model(inputs if len(inputs) != 1 else next(iter(inputs.values()))), batch[key]

    def _target_key(self, batch: dict[str, Any]) -> str:
        candidates = _USUAL_TARGETS if self._target is None else [self._target]
        found = [key for key in candidates if key in batch]
        if len(found) != 1:
            raise ValueError(f"target= must name the key of the target, among {list(batch)}")
        return found[0]


def moved(value: Any, device: torch.device) -> Any:
    """`value` with its tensors on `device`."""
    if isinstance(value, torch.Tensor):
        return value.to(device)
    if type(value) in (list, tuple):
        return [moved(each, device) for each in value]
    if type(value) is dict:
        return {name: moved(each, device) for name, each in value.items()}
    return value
