"""Turns a lookup's rows into each feature's output, differentiably."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F

from kvtrain import _core
from kvtrain.torch.features import Feature
from kvtrain.torch.lookups import Lookup


def pool(
    rows: torch.Tensor, lookup: Lookup, features: list[Feature], mode: str | None, used: set[int]
) -> tuple[torch.Tensor, ...]:
    """With no `mode`, each id gives a row.

    A backward pass adds to `used` the indices of the features whose outputs it reaches.
    """
    weights = [each.weights for each in features if each.weights is not None]
    if weights and mode != "sum":
        raise ValueError(f'ids can have weights only with mode="sum", not {mode!r}')
    is_plain = rows.is_cpu and rows.dtype == torch.float32 and mode != "max"
    if is_plain and not any(each.requires_grad for each in weights):
        native: Any = _NativePooling
        return tuple(native.apply(rows, lookup, features, mode == "mean", used))
    outputs = _pool_in_torch(rows, lookup, features, mode)
    for index, output in enumerate(outputs):
        if rows.requires_grad:
            hook: Any = output.register_hook
            hook(functools.partial(_note_use, used, index))
    return outputs


class _NativePooling(torch.autograd.Function):
    """One node of the graph for all features, on the host."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: torch.Tensor,
        lookup: Lookup,
        features: list[Feature],
        mean: bool,
        used: set[int],
    ) -> tuple[torch.Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.lookup, ctx.used, ctx.bags = lookup, used, []
        tables = lookup.table_arrays(rows.detach().numpy())
        outputs = []
        for feature, places in zip(features, lookup.places(), strict=True):
            offsets, weights, dim = feature.offsets, feature.weights, lookup.dims[feature.table]
            bags = _core.Bags(
                places,
                math.prod(feature.shape),
                None if offsets is None else offsets.numpy(force=True),
                None if weights is None else weights.float().numpy(force=True).flatten(),
                mean,
            )
            output = rows.new_empty((*feature.shape, dim))
            bags.pool(tables[feature.table], output.numpy().reshape(-1, dim))
            ctx.bags.append(bags)
            outputs.append(output)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        lookup = ctx.lookup
        total = torch.zeros(sum(lookup.sizes), dtype=torch.float32, device="cpu")
        sums = lookup.table_arrays(total.numpy())
        for index, (table, gradient) in enumerate(zip(lookup.tables, gradients, strict=True)):
            if gradient is None:
                continue
            ctx.used.add(index)
            # The gradient of a concatenation's part is used where it lies.
            values = gradient.numpy(force=True).reshape(-1, lookup.dims[table])
            if values.strides[1] != values.itemsize:
                values = values.copy()
            ctx.bags[index].add_gradient(values, sums[table])
        return total, None, None, None, None


def _pool_in_torch(
    rows: torch.Tensor, lookup: Lookup, features: list[Feature], mode: str | None
) -> tuple[torch.Tensor, ...]:
    tables, outputs = lookup.table_tensors(rows), []
    is_padded = bool((lookup.planned.places() < 0).any())
    for feature, flat in zip(features, lookup.places_on(rows), strict=True):
        table, places, padding = tables[feature.table], flat.view(feature.ids.shape), None
        if is_padded:
            table, places, padding = F.pad(table, (0, 0, 1, 0)), places + 1, 0
        if mode is None:
            outputs.append(F.embedding(places, table))
            continue
        offsets, weights = feature.offsets, feature.weights
        outputs.append(
            F.embedding_bag(
                places,
                table,
                None if offsets is None else offsets.to(places),
                mode=mode,
                per_sample_weights=None if weights is None else weights.to(table),
                include_last_offset=offsets is not None,
                padding_idx=padding,
            )
        )
    return tuple(outputs)


def _note_use(used: set[int], feature: int, _: torch.Tensor) -> None:
    used.add(feature)
