"""Tells whether a tensor has changed."""

import torch

Fingerprint = tuple[int, int]

_SAME_WIDTH = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def bit_sum(tensor: torch.Tensor) -> torch.Tensor:
    """A sum of the values' bits, which is the same in any layout and on any device."""
    values = tensor._values() if tensor.is_sparse else tensor.detach()
    bits = values.view(_SAME_WIDTH[tensor.element_size()])
    return bits.sum(dtype=bits.dtype)


def checksum(tensor: torch.Tensor) -> int:
    return int(bit_sum(tensor))


def fingerprint(tensor: torch.Tensor) -> Fingerprint:
    """Torch's counter of changes misses those through `.data`, and a GradScaler's."""
    return tensor._version, checksum(tensor)
