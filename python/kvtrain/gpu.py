"""Arrays on a GPU, which the store reads and writes in order with the caller's stream."""

import functools
import logging
import sys
from collections.abc import Sequence
from typing import Any

from kvtrain import _core

_DLPACK_CUDA = 2
# Strides::kMaxDimensions of kernels/strided_values.h.
_MAX_STRIDES = 5


def ordinal_of(value: Any) -> int | None:
    """Of the CUDA GPU that holds the array, if one does."""
    kind, ordinal = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    return ordinal if kind == _DLPACK_CUDA else None


def export(value: Any, ordinal: int) -> Any:
    """A DLPack capsule. Its maker has the store's stream wait for the caller's."""
    return value.__dlpack__(stream=_core.Array.stream_of_gpu(ordinal))


def current_stream(tensor: Any) -> int:
    """The handle of the stream on which torch would now queue work for this tensor."""
    return int(sys.modules["torch"].cuda.current_stream(tensor.get_device()).cuda_stream)


def can_stay(tensor: Any) -> bool:
    """Whether a torch tensor of a dense key is used on its GPU, and not copied through the host."""
    return bool(
        tensor.is_cuda
        and (tensor.dim() <= _MAX_STRIDES or tensor.is_contiguous())
        and _is_usable(tensor.get_device())
    )


def host_buffer(shape: Sequence[int], dtype: Any, like: Any) -> Any:
    """An empty tensor on the host. If `like` is on a GPU it is pinned, and torch reuses it."""
    return sys.modules["torch"].empty(shape, dtype=dtype, device="cpu", pin_memory=like.is_cuda)


def to_host(tensors: Sequence[Any]) -> list[Any]:
    """The tensors on the host, after one wait for each GPU that holds any."""
    copies = [
        host_buffer(each.shape, each.dtype, each).copy_(each.detach(), non_blocking=True)
        if each.is_cuda
        else each.cpu()
        for each in tensors
    ]
    for ordinal in {each.get_device() for each in tensors if each.is_cuda}:
        sys.modules["torch"].cuda.current_stream(ordinal).synchronize()
    return copies


def to_device(tensor: Any, like: Any) -> Any:
    """A host tensor on the device of `like`. It does not wait, so leave `tensor` as it is."""
    if not like.is_cuda:
        return tensor.to(like.device)
    with sys.modules["torch"]._C.DisableTorchFunctionSubclass():
        return like.new_empty(tensor.shape, dtype=tensor.dtype).copy_(tensor, non_blocking=True)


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
