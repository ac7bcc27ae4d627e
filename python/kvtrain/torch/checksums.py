"""Tells whether tensors have changed, since torch's counter misses changes through `.data`.

A checksum is the sum of the values' bits modulo 2**64, the same in any layout and on any device.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import torch

from kvtrain import _core
from kvtrain.values import borrow

Checksum: TypeAlias = Callable[[], int]
"""It may wait for a GPU. Read the newest first: the wait for it covers all earlier ones."""

MODULUS = 2**64


def in_memory_order(tensor: torch.Tensor) -> _core.Array:
    """The values as a contiguous array, which is a copy only if there are gaps between them."""
    values = tensor._values() if tensor.is_sparse else tensor
    if not values.is_contiguous():
        order = sorted(range(values.dim()), key=values.stride, reverse=True)
        values = values.detach().permute(order).contiguous()
    return borrow(values, "a parameter or its gradient", dense=True)


def start_checksums(arrays: Sequence[_core.Array]) -> list[Checksum]:
    """The checksums of contiguous arrays as they are now, by one launch and with no wait."""
    if not arrays:
        return []
    values = functools.cache(_core.Checksums(arrays).wait)
    return [functools.partial(_pick, values, index) for index in range(len(arrays))]


def checksums(tensors: Iterable[torch.Tensor]) -> list[int]:
    return [each() for each in start_checksums(list(map(in_memory_order, tensors)))]


def known(value: int) -> Checksum:
    return lambda: value


def _pick(values: Callable[[], list[int]], index: int) -> int:
    return values()[index]
