"""The norms of many tensors, by a few launches and one wait for each device."""

import collections
import math
from collections.abc import Iterable

import torch


def all_finite(gradients: Iterable[torch.Tensor]) -> bool:
    values = (each._values() if each.is_sparse else each for each in gradients)
    return all(map(math.isfinite, _norms(values, math.inf)))


def squared_norm(gradients: Iterable[torch.Tensor]) -> float:
    """Of all of them together."""
    values = (each.coalesce().values() if each.is_sparse else each for each in gradients)
    return sum(norm * norm for norm in _norms(values, 2))


def _norms(tensors: Iterable[torch.Tensor], order: float) -> list[float]:
    """In no particular order. Values of 16 bits are summed as float32."""
    groups = collections.defaultdict(list)
    for each in tensors:
        if each.numel() > 0:
            groups[each.device, each.dtype].append(each.detach())
    on_device: dict[torch.device, list[torch.Tensor]] = collections.defaultdict(list)
    for (device, dtype), group in groups.items():
        wide = torch.promote_types(dtype, torch.float32)
        on_device[device] += torch._foreach_norm(group, order, dtype=wide)
    return [norm for norms in on_device.values() for norm in torch.stack(norms).tolist()]
