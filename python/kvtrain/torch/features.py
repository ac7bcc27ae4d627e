"""The ids that a batch has for tables, in the forms that the embedding modules take."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch

from kvtrain import gpu
from kvtrain.tensors import check_dense

_INTEGERS = {
    *(torch.int64, torch.int32, torch.int16, torch.int8),
    *(torch.uint64, torch.uint32, torch.uint8),
}

TableIds: TypeAlias = list[tuple[int, npt.NDArray[np.int64]]]
"""Vectors of ids on the host, each with the index of its table."""


@dataclass(slots=True)
class Feature:
    """Ids in one table, and the bags that they form."""

    table: int
    ids: torch.Tensor
    # The output's, but for its last dimension.
    shape: tuple[int, ...]
    # Where each bag starts, and then where the last ends. With None, all are equally long.
    offsets: torch.Tensor | None = None
    weights: torch.Tensor | None = None


def sequence(label: str, table: int, ids: Any) -> Feature:
    """Each id gives a row."""
    _check_integers(ids, f"{label}: ids")
    return Feature(table, ids, tuple(ids.shape))


def bags(
    label: str, table: int, ids: Any, offsets: Any, weights: Any, include_last_offset: bool
) -> Feature:
    """The arguments are those of `torch.nn.functional.embedding_bag`."""
    _check_integers(ids, f"{label}: ids")
    if weights is not None:
        _check_weights(weights, ids, label)
    if ids.dim() != (2 if offsets is None else 1):
        raise ValueError(
            f"{label}: ids must be 2-D, with a bag in each row, or 1-D with offsets; these are "
            f"{ids.dim()}-D {'without' if offsets is None else 'with'} offsets"
        )
    if offsets is None:
        return Feature(table, ids, (len(ids),), None, weights)
    _check_integers(offsets, f"{label}: offsets")
    if offsets.dim() != 1 or len(offsets) < include_last_offset:
        raise ValueError(f"{label}: offsets cannot have shape {tuple(offsets.shape)}")
    end = offsets.new_full((0 if include_last_offset else 1,), len(ids), dtype=torch.int64)
    offsets = torch.cat([offsets.long(), end])
    return Feature(table, ids, (len(offsets) - 1,), offsets, weights)


def is_jagged(features: Any) -> bool:
    """Whether it looks like TorchRec's `KeyedJaggedTensor`."""
    return not isinstance(features, Mapping) and hasattr(features, "offsets")


def jagged(features: Any, tables: Mapping[str, int], pooled: bool) -> dict[str, Feature]:
    """Those of a `KeyedJaggedTensor`'s features that have a table. Their ids are on the host."""
    keys, values, offsets = list(features.keys()), features.values(), features.offsets()
    label = type(features).__name__
    _check_integers(values, f"{label}: ids")
    _check_integers(offsets, f"{label}: offsets")
    count, rest = divmod(len(offsets) - 1, max(1, len(keys)))
    if rest or getattr(features, "variable_stride_per_key", bool)():
        raise ValueError(f"{label}: every feature must have the same number of bags")
    if len(set(keys)) < len(keys):
        raise ValueError(f"{label}: it has a feature twice, among {keys}")
    weights = getattr(features, "weights_or_none", lambda: None)() if pooled else None
    if weights is not None:
        _check_weights(weights, values, label)
    offsets = offsets.long()
    values, host_offsets = gpu.to_host([values, offsets])
    bounds = host_offsets.numpy()[np.arange(len(keys) + 1) * count].tolist()
    if values.dim() != 1 or sorted([0, *bounds, len(values)]) != [0, *bounds, len(values)]:
        raise ValueError(f"{label}: offsets must rise from 0 to at most the number of ids")
    found = {}
    for index, key in enumerate(keys):
        if key not in tables:
            continue
        first, end = bounds[index : index + 2]
        feature = found[key] = Feature(tables[key], values[first:end], (end - first,))
        if pooled:
            feature.shape = (count,)
            feature.offsets = offsets[index * count : (index + 1) * count + 1] - first
            feature.weights = None if weights is None else weights[first:end]
    return found


def host_ids(features: list[Feature]) -> TableIds:
    """It waits at most once for a GPU."""
    arrays = (each.numpy(force=True) for each in gpu.to_host([each.ids for each in features]))
    return [
        (feature.table, array.astype(np.int64, copy=False).ravel())
        for feature, array in zip(features, arrays, strict=True)
    ]


def _check_integers(value: Any, what: str) -> None:
    if not isinstance(value, torch.Tensor) or value.dtype not in _INTEGERS:
        kind = getattr(value, "dtype", type(value).__name__)
        raise TypeError(f"{what} must be a tensor of integers, not {kind}")
    check_dense(value, what)


def _check_weights(weights: Any, ids: torch.Tensor, label: str) -> None:
    if not isinstance(weights, torch.Tensor) or not weights.is_floating_point():
        kind = getattr(weights, "dtype", type(weights).__name__)
        raise TypeError(f"{label}: weights must be a tensor of floats, not {kind}")
    check_dense(weights, f"{label}: weights")
    if weights.shape != ids.shape:
        raise ValueError(
            f"{label}: the weights have shape {tuple(weights.shape)}, "
            f"and the ids {tuple(ids.shape)}"
        )
