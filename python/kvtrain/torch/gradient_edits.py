"""Notices what a script does to its gradients between the backward pass and the step.

Each worker has only its own gradients then, so clipping them is not clipping their mean.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from kvtrain.torch.checksums import Checksum, in_memory_order, start_checksums

# A GradientRecord by parameter.
_recorded: Any = WeakIdKeyDictionary()


class GradientRecord:
    """A gradient as the backward pass left it."""

    def __init__(self, gradient: torch.Tensor) -> None:
        self._gradient = weakref.ref(gradient)
        self._version = gradient._version
        # Set when the gradient's bucket is full.
        self.checksum: Checksum | None = None

    def has_version_of(self, gradient: torch.Tensor | None) -> bool:
        return (
            gradient is not None
            and self._gradient() is gradient
            and gradient._version == self._version
        )


def start_comparison(
    pairs: Sequence[tuple[GradientRecord, torch.Tensor]],
) -> Callable[[], list[bool]]:
    """Returns what tells, for each gradient, whether it has the bits of its record."""
    present = start_checksums([in_memory_order(gradient) for _, gradient in pairs])
    return lambda: [
        record.checksum is None or now() == record.checksum()
        for now, (record, _) in zip(present, pairs, strict=True)
    ]


def record(parameter: torch.Tensor, gradient: torch.Tensor) -> GradientRecord:
    made = _recorded[parameter] = GradientRecord(gradient)
    return made


def forget(parameter: torch.Tensor) -> None:
    _recorded.pop(parameter, None)


def take_edited(parameters: Iterable[torch.Tensor], unscaled: bool) -> list[torch.Tensor]:
    """Those whose gradients were changed, and not just dropped. It forgets all their records.

    With `unscaled`, a GradScaler may have changed the bits, which leaves the version alone.
    """
    suspects, owners, pairs = [], [], []
    for parameter in parameters:
        recorded, gradient = _recorded.pop(parameter, None), parameter.grad
        # A GradScaler replaces a sparse gradient of 16 bits.
        if recorded is None or gradient is None or (unscaled and gradient.is_sparse):
            continue
        if not recorded.has_version_of(gradient):
            suspects.append((parameter, gradient))
        elif not unscaled:
            owners.append((parameter, gradient))
            pairs.append((recorded, gradient))
    intact = start_comparison(pairs)()
    suspects += [owner for owner, same in zip(owners, intact, strict=True) if not same]
    return [
        parameter
        for parameter, gradient in suspects
        if (gradient._values() if gradient.is_sparse else gradient).any()
    ]
