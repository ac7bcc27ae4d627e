"""Tables of rows under 64-bit ids."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kvtrain import _core
from kvtrain.future import Future
from kvtrain.keys import Declared
from kvtrain.values import RowSparse, Value, as_input, as_output


class Table:
    """Rows of float32, each stored from its first push. `KVStore.table` makes one.

    Ids are integers in any shape. Signed and unsigned ids with the same 64 bits are one row.
    """

    def __init__(
        self,
        push: Callable[[str, Value | None, int, float | None], None],
        key: Declared,
        native: _core.Table,
        options: _core.TableOptions,
        seed: int,
    ) -> None:
        # A method of the store, which therefore stays open for as long as the table is in use.
        self._push = push
        self._seed = seed
        self._key = key
        self._native = native
        self._options = options

    @property
    def name(self) -> str:
        return self._key.name

    @property
    def dim(self) -> int:
        return self._key.form.shape[1]

    def pull(
        self, ids: Value, create: bool = True, out: Value | None = None, *, exact: bool = False
    ) -> Value:
        """Returns the rows, with shape `ids.shape + (dim,)`, in `out` or a new NumPy array.

        A row that is not stored reads as its first value, or as zeros without `create`. Either way
        the pull stores nothing. With `exact`, rows travel whole under any compression.
        """
        return self.pull_async(ids, create, out, exact=exact).wait()

    def pull_async(
        self, ids: Value, create: bool = True, out: Value | None = None, *, exact: bool = False
    ) -> Future[Any]:
        """`pull`, without waiting."""
        wanted = self._key.row_ids(ids)
        output = as_output(out, self._key.form.of_rows(wanted))
        pending = self._native.pull(wanted.reshape(-1), output.array, bool(create), bool(exact))
        return Future([pending], output.finish)

    def push(
        self, ids: Value, grads: Value | None, priority: int = 0, weight: float | None = None
    ) -> None:
        """One step of the table. Every worker takes it, if need be with no ids."""
        self._push(self.name, None if grads is None else RowSparse(ids, grads), priority, weight)

    def contents(self) -> RowSparse:
        """All stored rows, with ascending int64 ids."""
        bits, rows = self._native.contents()
        ids = bits.view(np.int64)
        order = np.argsort(ids, kind="stable")
        return RowSparse(ids[order], rows.reshape(-1, self.dim)[order])

    def replace(self, ids: Value, rows: Value) -> None:
        """Makes these the table's only rows. Those that it had keep their optimizer state.

        Other workers see the change at any moment, so put a barrier before and after.
        """
        wanted = self._key.row_ids(ids)
        self._native.replace(
            wanted.reshape(-1), as_input(rows, self._key.form.of_rows(wanted), "the rows")
        )

    def __len__(self) -> int:
        return self._native.size()

    def __bool__(self) -> bool:
        # Otherwise `if table:` would ask the servers for its length.
        return True

    def __repr__(self) -> str:
        return f"Table({self.name!r}, dim={self.dim})"
