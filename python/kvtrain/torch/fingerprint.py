"""Tells whether a tensor has changed."""

import torch

Fingerprint = tuple[int, int]

_SAME_WIDTH = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def checksum(tensor: torch.Tensor) -> int:
    """A sum of the values' bits, which is the same in any layout and on any device."""
    bits = tensor.detach().view(_SAME_WIDTH[tensor.element_size()])
    return int(bits.sum(dtype=bits.dtype))


def fingerprint(tensor: torch.Tensor) -> Fingerprint:
    """Torch's counter of changes misses those through `.data`, and a GradScaler's."""
    return tensor._version, checksum(tensor)
