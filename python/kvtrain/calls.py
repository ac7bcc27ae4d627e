"""Calls on whole keys. `_core.submit` takes many, which share messages and a GPU's launches."""

from typing import NamedTuple

from kvtrain._core import Action, Array


class Call(NamedTuple):
    action: Action
    key: str
    gradient: Array | None = None
    out: Array | None = None
    priority: int = 0
    weight: float | None = None
    # Multiplies a staged gradient.
    scale: float = 1.0
