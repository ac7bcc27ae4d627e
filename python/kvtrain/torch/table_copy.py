"""A table's rows at one moment, in this process's memory."""

import numpy as np
import torch

from kvtrain import _core
from kvtrain.table import Table
from kvtrain.values import RowSparse


class TableCopy:
    """Reads as the table did when it was copied. It needs no store, and can be pickled."""

    def __init__(self, table: Table) -> None:
        self.name = table.name
        self.dim = table.dim
        options = table._options
        # With min_count, a row that is not stored reads as zeros.
        self._init = options.init.name if options.min_count == 1 else "zeros"
        self._init_scale = options.init_scale
        self._seed = table._seed
        contents = table.contents()
        self._ids, self._rows = torch.from_numpy(contents.ids), torch.from_numpy(contents.rows)

    def pull(self, ids: torch.Tensor, create: bool, out: torch.Tensor, *, exact: bool) -> None:
        stored = torch.zeros_like(ids, dtype=torch.bool)
        if len(self):
            places = torch.searchsorted(self._ids, ids).clamp_(max=len(self) - 1)
            stored = self._ids[places] == ids
            out[stored] = self._rows[places[stored]]
        out[~stored] = self._first_rows(ids[~stored]) if create else 0

    def contents(self) -> RowSparse:
        """The rows are shared, as a `state_dict`'s tensors are."""
        return RowSparse(self._ids.numpy().copy(), self._rows.numpy())

    def replace(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        self._ids, order = ids.sort()
        self._rows = rows[order]

    def __len__(self) -> int:
        return len(self._ids)

    def _first_rows(self, ids: torch.Tensor) -> torch.Tensor:
        init, bits = _core.RowInit[self._init], ids.numpy().view(np.uint64)
        rows = _core.first_rows(self.name, self.dim, init, self._init_scale, self._seed, bits)
        return torch.from_numpy(rows).view(len(ids), self.dim)
