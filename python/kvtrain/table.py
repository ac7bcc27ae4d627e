"""Tables of rows under 64-bit ids."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kvtrain import _core
from kvtrain.future import Future
from kvtrain.keys import Declared
from kvtrain.values import RowSparse, Value, as_input, as_output


class Table:
    """An embedding table that is sharded over the servers. `KVStore.table` makes one.

    Each row is a vector of float32, and takes memory only from its first push. `len(table)` is the
    number of stored rows. Ids are integer arrays or lists of any shape. A signed and an unsigned id
    with the same 64 bits name the same row.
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
        """The table's key in the store."""
        return self._key.name

    @property
    def dim(self) -> int:
        """The number of values in a row."""
        return self._key.form.shape[1]

    def pull(
        self, ids: Value, create: bool = True, out: Value | None = None, *, exact: bool = False
    ) -> Value:
        """Looks up `ids`, and returns their rows with the shape `ids.shape + (dim,)`.

        Args:
            create: Whether a row that is not stored reads as its initial value, or else as zeros.
                The pull stores nothing in either case.
            out: The array to write to and return. By default it is a new NumPy array.
            exact: Gives full-precision rows, even if the table is compressed.
        """
        return self.pull_async(ids, create, out, exact=exact).wait()

    def pull_async(
        self, ids: Value, create: bool = True, out: Value | None = None, *, exact: bool = False
    ) -> Future[Any]:
        """Starts a `pull`, and returns a `Future` of its result."""
        wanted = self._key.row_ids(ids)
        output = as_output(out, self._key.form.of_rows(wanted))
        pending = self._native.pull(wanted.reshape(-1), output.array, bool(create), bool(exact))
        return Future([pending], output.finish)

    def push(
        self, ids: Value, grads: Value | None, priority: int = 0, weight: float | None = None
    ) -> None:
        """Sends a row of gradients for each id, as this worker's part of the table's next round.

        Every worker pushes in every step, if need be with no ids or with None for `grads`. The rows
        of repeated ids are summed. `priority` and `weight` are as in `KVStore.push`.
        """
        self._push(self.name, None if grads is None else RowSparse(ids, grads), priority, weight)

    def contents(self) -> RowSparse:
        """Returns all stored rows as a `RowSparse`, with int64 ids in ascending order."""
        bits, rows = self._native.contents()
        ids = bits.view(np.int64)
        order = np.argsort(ids, kind="stable")
        return RowSparse(ids[order], rows.reshape(-1, self.dim)[order])

    def replace(self, ids: Value, rows: Value) -> None:
        """Sets these rows, and drops all others. Rows that existed keep their optimizer state.

        Other workers may see the change at any moment, so put a `barrier` before and after.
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
