"""A batch's distinct ids in some tables, and gradients that are laid out as their rows."""

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import torch

from kvtrain import gpu
from kvtrain.torch.features import TableIds


class Lookup:
    """`collection` is a native one, or a `CollectionCopy`. `dims` has each table's row width."""

    def __init__(
        self, collection: Any, dims: Sequence[int], ids: TableIds, padding: int | None = None
    ) -> None:
        self.collection = collection
        self.planned = collection.plan(ids, padding)
        self.dims = dims
        # By table, the number of values in its rows.
        self.sizes = [count * dim for count, dim in zip(self.planned.counts(), dims, strict=True)]
        # These two are by feature.
        self.tables = [table for table, _ in ids]
        self.lengths = [len(each) for _, each in ids]

    def table_arrays(self, values: npt.NDArray[np.float32]) -> list[npt.NDArray[np.float32]]:
        """Each table's rows, from values that are laid out as the lookup's."""
        parts = _split(values, self.sizes)
        return [part.reshape(-1, dim) for part, dim in zip(parts, self.dims, strict=True)]

    def table_tensors(self, values: torch.Tensor) -> list[torch.Tensor]:
        parts = values.reshape(-1).split_with_sizes(self.sizes)
        return [part.view(-1, dim) for part, dim in zip(parts, self.dims, strict=True)]

    def places(self) -> list[npt.NDArray[np.int32]]:
        """By feature, the index of each id's row in its table, or -1 for padding."""
        return list(_split(self.planned.places(), self.lengths))

    def places_on(self, like: torch.Tensor) -> Sequence[torch.Tensor]:
        places = torch.from_numpy(self.planned.places())
        return to_device_of(like, places, torch.int64).split_with_sizes(self.lengths)


# A table's index, some of its ids, and a row for each.
_Term: TypeAlias = tuple[int, npt.NDArray[np.int64], torch.Tensor]


class RowGradient(NamedTuple):
    lookup: Lookup
    values: torch.Tensor

    def plus(self, other: "RowGradient") -> "RowGradient":
        return self._sum([*self._terms(), *other._terms()])

    def of_features(self, used: Container[int]) -> "RowGradient":
        """Without the rows that only other features have looked up, which have no gradient."""
        lookup, rows = self.lookup, self.lookup.table_tensors(self.values)
        places: dict[int, list[npt.NDArray[np.int32]]] = {}
        for feature, (table, own) in enumerate(zip(lookup.tables, lookup.places(), strict=True)):
            if feature in used:
                places.setdefault(table, []).append(own[own >= 0])
        terms = []
        for table, parts in places.items():
            kept = np.unique(np.concatenate(parts))
            indices = to_device_of(self.values, torch.from_numpy(kept), torch.int64)
            terms.append((table, lookup.planned.ids(table)[kept], rows[table][indices]))
        return self._sum(terms)

    def _terms(self) -> list[_Term]:
        lookup, rows = self.lookup, self.lookup.table_tensors(self.values)
        return [(table, lookup.planned.ids(table), rows[table]) for table in set(lookup.tables)]

    def _sum(self, terms: list[_Term]) -> "RowGradient":
        ids = [(table, each) for table, each, _ in terms]
        lookup = Lookup(self.lookup.collection, self.lookup.dims, ids)
        total = self.values.new_zeros(sum(lookup.sizes))
        sums = lookup.table_tensors(total)
        for (table, _, rows), places in zip(terms, lookup.places_on(total), strict=True):
            sums[table].index_add_(0, places, rows.detach())
        return RowGradient(lookup, total)


def to_device_of(like: torch.Tensor, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Host values where `like` is, with no wait for a GPU. On the host they may be shared."""
    if like.is_cpu:
        return values.to(dtype)
    pinned = gpu.host_buffer(values.shape, dtype, like).copy_(values)
    moved: torch.Tensor = gpu.to_device(pinned, like)
    return moved


def _split(values: npt.NDArray[Any], sizes: Sequence[int]) -> Iterator[npt.NDArray[Any]]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return (values[first:end] for first, end in bounds)
