"""Modules that look up many tables at once."""

from collections.abc import Mapping
from typing import Any

import torch

from kvtrain import optim
from kvtrain.keys import Key, name_of
from kvtrain.store import KVStore
from kvtrain.torch.features import Feature, bags, is_jagged, jagged, sequence
from kvtrain.torch.pretrained import open_pretrained
from kvtrain.torch.table_module import TableModule, check_mode, never_compiled
from kvtrain.values import Value


class _Collection(TableModule):
    # How bags are pooled, or None if each id gives a row.
    mode: str | None = None
    include_last_offset = False

    def __init__(
        self,
        kv: KVStore | None,
        tables: Mapping[str, int],
        optimizer: optim.Optimizer | None = None,
        *,
        features: Mapping[str, str] | None = None,
        **table_options: Any,
    ) -> None:
        if not isinstance(tables, Mapping):
            raise TypeError(f"tables must be a dict of names and dims, not {type(tables).__name__}")
        dims = {name_of(name): dim for name, dim in tables.items()}
        if not dims:
            raise ValueError("a collection needs at least one table")
        indices = {name: index for index, name in enumerate(sorted(dims))}
        named = {name: name_of(name) for name in tables} | dict(features or {})
        for feature, table in named.items():
            if name_of(table) not in dims:
                raise ValueError(f"feature {feature!r} is in table {table!r}, which is not listed")
        super().__init__(kv, dims, optimizer, **table_options)
        self._table_of = {feature: indices[name_of(table)] for feature, table in named.items()}

    @never_compiled
    def prefetch(self, features: Any) -> None:
        """Starts to fetch the rows for a later call with the same `features`, if one comes."""
        self._prefetch(list(self._parse(features).values()))

    def load_pretrained(
        self, table: Key, source: Value, ids: Value | None = None, *, tensor: str | None = None
    ) -> bool:
        """Gives one of the tables its first rows, as `Embedding.load_pretrained` does."""
        if (name := name_of(table)) not in self.tables:
            raise KeyError(f"the collection has no table {name!r}")
        return self._load_pretrained(name, open_pretrained(name, source, ids, tensor))

    def extra_repr(self) -> str:
        return repr({name: table.dim for name, table in self.tables.items()})

    @never_compiled
    def _outputs(self, features: Any) -> dict[str, torch.Tensor]:
        parsed = self._parse(features)
        outputs = self._look_up(list(parsed.values()), self.mode) if parsed else ()
        return dict(zip(parsed, outputs, strict=True))

    def _parse(self, features: Any) -> dict[str, Feature]:
        if is_jagged(features):
            found = jagged(features, self._table_of, pooled=self.mode is not None)
            if not found:
                raise KeyError(f"none of the features {list(features.keys())} has a table")
            return found
        if not isinstance(features, Mapping):
            kind = type(features).__name__
            raise TypeError(f"features must be a dict or a KeyedJaggedTensor, not {kind}")
        return {name: self._parse_feature(name, given) for name, given in features.items()}

    def _parse_feature(self, name: str, given: Any) -> Feature:
        label = f"feature {name!r}"
        if (table := self._table_of.get(name)) is None:
            raise KeyError(f"{label} has no table; name one with features={{{name!r}: ...}}")
        parts = list(given) if isinstance(given, tuple | list) and len(given) in (2, 3) else [given]
        ids, offsets, weights = [*parts, None, None][:3]
        if self.mode is None:
            return sequence(label, table, ids)
        return bags(label, table, ids, offsets, weights, self.include_last_offset)


class EmbeddingCollection(_Collection):
    """Many `Embedding` tables, which are looked up and stepped in one request to each server.

    It is trained and saved as `kvtrain.torch.Embedding` is. Its attribute `tables` has each
    `kvtrain.Table` by name, and its `state_dict` has `NAME.ids` and `NAME.rows` for each.

    Its method `prefetch(features)` starts to fetch the rows of a later call, and returns at once.
    Call it with the next batch before this one's `step`. In a synchronous store, results have the
    same bits as without it.

    Its method `load_pretrained(table, source, ids=None, *, tensor=None)` gives a table its first
    rows, a few megabytes at a time. Every worker calls it. `source` is a matrix, such as a tensor
    or a `numpy.memmap`, or the path of a safetensors file, in which `tensor` names the matrix.
    `ids` has an id for each row; by default they are an exported table's own, or else 0, 1, ... In
    a restarted worker, and once `resume` has found a checkpoint, it does nothing and returns False.

    Args:
        kv: The store, from `kvtrain.create`, or `None` for a model that `load_export` will fill.
        tables: Each table's key in the store, with the number of values in its rows.
        optimizer: One of `kvtrain.optim`, for all tables. By default the servers use the torch
            optimizer's settings for the module's parameter group.
        features: The table of each feature that is not named as its table is. Several features may
            share one.
        table_options: The other arguments of `kvtrain.torch.Embedding`, for all tables.
    """

    def forward(self, features: Any) -> dict[str, torch.Tensor]:
        """Pulls the rows of all features, and returns each one's as `ids.shape + (dim,)`.

        Args:
            features: A dict of id tensors of any shape, or TorchRec's `KeyedJaggedTensor`, of which
                the features with no table are passed over. Values that come with offsets give a
                row for each value.
        """
        return self._outputs(features)


class EmbeddingBagCollection(_Collection):
    """Many `EmbeddingBag` tables, which are looked up and stepped in one request to each server.

    It takes the arguments of `kvtrain.torch.EmbeddingCollection`, and is trained and saved in the
    same way.

    Args:
        mode: How a bag's rows are pooled: "sum", "mean" or "max".
        include_last_offset: Whether the offsets in a dict end with the number of ids.
    """

    def __init__(
        self,
        kv: KVStore | None,
        tables: Mapping[str, int],
        optimizer: optim.Optimizer | None = None,
        *,
        mode: str = "sum",
        features: Mapping[str, str] | None = None,
        include_last_offset: bool = False,
        **table_options: Any,
    ) -> None:
        check_mode(mode)
        super().__init__(kv, tables, optimizer, features=features, **table_options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(self, features: Any) -> dict[str, torch.Tensor]:
        """Pulls the rows of all features, and returns for each a pooled row for each of its bags.

        Args:
            features: TorchRec's `KeyedJaggedTensor`, of which the features with no table are passed
                over, or a dict. A feature there is a 2-D tensor with a bag in each row, or the
                arguments of `EmbeddingBag`: `(ids, offsets)` or `(ids, offsets, weights)`.
        """
        return self._outputs(features)
