"""Arrays on a GPU, which the store reads and writes in order with the caller's stream."""

import functools
import logging
import sys
from typing import Any

from kvtrain import _core

_DLPACK_CUDA = 2


def ordinal_of(value: Any) -> int | None:
    """Of the CUDA GPU that holds the array, if one does."""
    kind, ordinal = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    return ordinal if kind == _DLPACK_CUDA else None


def export(value: Any, ordinal: int) -> Any:
    """A DLPack capsule. Its maker has the store's stream wait for the caller's."""
    return value.__dlpack__(stream=_core.Array.stream_of_gpu(ordinal))


def export_tensor(tensor: Any) -> Any:
    with sys.modules["torch"].cuda.device(tensor.device):
        return export(tensor, tensor.device.index)


def can_stay(tensor: Any) -> bool:
    """Whether a torch tensor of a dense key is used on its GPU, and not copied through the host."""
    return bool(tensor.is_cuda and tensor.element_size() == 4 and _is_usable(tensor.device.index))


@functools.cache
def _is_usable(ordinal: int) -> bool:
    try:
        _core.Array.stream_of_gpu(ordinal)
    except ValueError as error:
        logging.getLogger("kvtrain").warning(
            "kvtrain: warning: tensors are copied through the host: %s", error
        )
        return False
    return True
