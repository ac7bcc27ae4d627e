"""Notices what a script does to its gradients between the backward pass and the step.

Each worker has only its own gradients then, so clipping them is not clipping their mean.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from kvtrain.torch.fingerprint import bit_sum

# By parameter: its gradient, with the version and the sum of bits that the backward pass left.
_recorded: Any = WeakIdKeyDictionary()


def record(parameter: torch.Tensor) -> None:
    if (gradient := parameter.grad) is not None:
        _recorded[parameter] = weakref.ref(gradient), gradient._version, bit_sum(gradient)


def forget(parameter: torch.Tensor) -> None:
    _recorded.pop(parameter, None)


def take_edited(parameters: Iterable[torch.Tensor], unscaled: bool) -> list[torch.Tensor]:
    """Those whose gradients were changed, and not just dropped. It forgets all their records.

    With `unscaled`, a GradScaler may have changed the bits, which leaves the version alone.
    """
    edited = []
    for parameter in parameters:
        recorded, gradient = _recorded.pop(parameter, None), parameter.grad
        if recorded is None or gradient is None:
            continue
        original, version, bits = recorded
        intact = original() is gradient and gradient._version == version
        if unscaled:
            # A GradScaler replaces a sparse gradient of 16 bits.
            intact = intact or gradient.is_sparse
        else:
            intact = intact and torch.equal(bit_sum(gradient), bits)
        if not intact and (gradient._values() if gradient.is_sparse else gradient).any():
            edited.append(parameter)
    return edited
