"""A table's rows at one moment, in this process's memory or in a mapped file."""

from collections.abc import Iterator

import numpy as np
import numpy.typing as npt
import torch

from kvtrain import _core
from kvtrain.arguments import whole_number
from kvtrain.table import RowBatch, Table
from kvtrain.torch.features import TableIds
from kvtrain.torch.mapped_rows import MappedRows
from kvtrain.values import RowSparse, Value, as_ids, to_numpy


class TableCopy:
    """Reads as the table did when it was copied. It needs no store, and can be pickled."""

    # Pickles of release 0.1 lack it.
    dtype = "fp32"
    # Whether it stands in a module that was made without a store, and has been given no rows yet.
    _awaits_rows = False
    _rows: torch.Tensor | MappedRows

    def __init__(self, table: Table) -> None:
        self.name = table.name
        self.dim = table.dim
        self.dtype = table.dtype
        options = table._options
        # With min_count, a row that is not stored reads as zeros.
        self._init = options.init.name if options.min_count == 1 else "zeros"
        self._init_scale = options.init_scale
        self._seed = table._seed
        contents = table.contents()
        self._ids, self._rows = torch.from_numpy(contents.ids), torch.from_numpy(contents.rows)

    @classmethod
    def without_store(
        cls, name: str, dim: int, contents: tuple[torch.Tensor, MappedRows] | None = None
    ) -> "TableCopy":
        """`contents` has rising ids and their rows. Other ids read as zeros."""
        table = cls.__new__(cls)
        table.name, table.dim = name, whole_number("dim", dim, least=1)
        table._init, table._init_scale, table._seed = "zeros", 0, 0
        table._awaits_rows = contents is None
        table._ids, table._rows = contents or (
            torch.empty(0, dtype=torch.int64, device="cpu"),
            torch.empty(0, dim, dtype=torch.float32, device="cpu"),
        )
        return table

    def pull(self, ids: torch.Tensor, create: bool, out: torch.Tensor) -> None:
        if self._awaits_rows:
            raise RuntimeError(
                f"table {self.name!r} was made with no store, and has no rows yet; "
                "call kvtrain.torch.load_export"
            )
        stored = torch.zeros_like(ids, dtype=torch.bool)
        if len(self):
            places = torch.searchsorted(self._ids, ids).clamp_(max=len(self) - 1)
            stored = self._ids[places] == ids
            out[stored] = self._rows[places[stored]]
        out[~stored] = self._first_rows(ids[~stored]) if create else 0

    def contents(self) -> RowSparse:
        """Rows that are in memory are shared, as a `state_dict`'s tensors are."""
        return RowSparse(self._ids.numpy().copy(), self._rows[:].numpy())

    def replace(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        self._awaits_rows = False
        self._ids, order = ids.sort()
        self._rows = self._as_stored(rows[order])

    def assign(self, ids: Value, rows: Value) -> None:
        given = self._signed(ids)
        values = torch.tensor(to_numpy(rows), dtype=torch.float32)
        if values.shape != (shape := (*given.shape, self.dim)):
            raise ValueError(f"the rows have shape {tuple(values.shape)}, not {shape}")
        if len(given.unique()) < given.numel():
            raise ValueError("an id is given twice")
        self.delete(given)
        self.replace(
            torch.cat([self._ids, given.reshape(-1)]),
            torch.cat([self._rows[:], values.reshape(-1, self.dim)]),
        )

    def delete(self, ids: Value) -> None:
        kept = ~torch.isin(self._ids, self._signed(ids))
        self._ids, self._rows = self._ids[kept], self._rows[kept]

    def contains(self, ids: Value) -> npt.NDArray[np.bool_]:
        return torch.isin(self._signed(ids), self._ids).numpy()

    def scan(self, batch_size: int = 65536) -> Iterator[RowBatch]:
        size = whole_number("batch_size", batch_size, least=1, most=2**63)
        ids, rows = self._ids, self._rows
        pieces = (slice(first, first + size) for first in range(0, len(ids), size))
        return ((ids[each].numpy().copy(), rows[each].numpy().copy()) for each in pieces)

    def __contains__(self, id: int) -> bool:
        return bool(self.contains(id))

    def __len__(self) -> int:
        return len(self._ids)

    def _first_rows(self, ids: torch.Tensor) -> torch.Tensor:
        init, bits = _core.RowInit[self._init], ids.numpy().view(np.uint64)
        rows = _core.first_rows(self.name, self.dim, init, self._init_scale, self._seed, bits)
        return self._as_stored(torch.from_numpy(rows).view(len(ids), self.dim))

    def _as_stored(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.bfloat16().float() if self.dtype == "bf16" else rows

    def _signed(self, ids: Value) -> torch.Tensor:
        return torch.tensor(as_ids(ids, f"table {self.name!r}").view(np.int64))


class CopiedLookup:
    """Stands in for a native lookup."""

    def __init__(self, tables: list[TableCopy], features: TableIds, padding: int | None) -> None:
        none = np.empty(0, np.int64)
        padded = none if padding is None else np.array([padding], np.uint64).view(np.int64)
        self._ids = [
            np.setdiff1d(np.concatenate([none, *(ids for at, ids in features if at == i)]), padded)
            for i in range(len(tables))
        ]
        places = [
            np.where(np.isin(ids, padded), -1, np.searchsorted(self._ids[table], ids))
            for table, ids in features
        ]
        self._places = np.concatenate(places).astype(np.int32)
        self.sizes = [len(ids) * table.dim for ids, table in zip(self._ids, tables, strict=True)]
        self._rows = np.empty(sum(self.sizes), np.float32)

    def counts(self) -> list[int]:
        return [len(each) for each in self._ids]

    def ids(self, table: int) -> npt.NDArray[np.int64]:
        return self._ids[table]

    def places(self) -> npt.NDArray[np.int32]:
        return self._places

    def rows(self) -> npt.NDArray[np.float32]:
        return self._rows


class CollectionCopy:
    """Stands in for a native collection, over copies of its tables."""

    def __init__(self, tables: list[TableCopy]) -> None:
        self._tables = tables

    def plan(self, features: TableIds, padding: int | None) -> CopiedLookup:
        return CopiedLookup(self._tables, features, padding)

    def pull(self, lookup: CopiedLookup, create: bool, exact: bool) -> None:
        parts = torch.from_numpy(lookup.rows()).split_with_sizes(lookup.sizes)
        for index, (table, rows) in enumerate(zip(self._tables, parts, strict=True)):
            table.pull(torch.from_numpy(lookup.ids(index)), create, rows.view(-1, table.dim))
