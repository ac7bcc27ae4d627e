"""Tables of rows under 64-bit ids."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from kvtrain import _core
from kvtrain.arguments import whole_number
from kvtrain.future import Future
from kvtrain.keys import Declared
from kvtrain.values import RowSparse, Value, as_input, as_output

RowBatch = tuple[npt.NDArray[np.int64], npt.NDArray[np.float32]]


class Table:
    """An embedding table that is sharded over the servers. `KVStore.table` makes one.

    Each row is read and written as a vector of float32, and takes memory only from its first push
    or `assign`. `len(table)` is the number of stored rows, and `id in table` says whether one is
    stored. Ids are integer arrays or lists of any shape. A signed and an unsigned id with the same
    64 bits name the same row.

    `assign`, `delete`, `contains` and `scan` are not rounds, so one worker may call them alone.
    They first wait until that worker's pushes have been applied. Other workers may see a change at
    any moment, and do see it after a `barrier`.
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

    @property
    def dtype(self) -> str:
        """The type in which the servers store the values: "fp32" or "bf16"."""
        return self._options.dtype.name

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

    def assign(self, ids: Value, rows: Value) -> None:
        """Stores these rows, whatever the table's `min_count`. No id may come twice.

        A row that was stored keeps its optimizer state; to reset that, `delete` the row first.

        Args:
            rows: float32 values with the shape `ids.shape + (dim,)`. A bf16 table rounds them to
                the nearest.
        """
        wanted = self._key.row_ids(ids)
        self._native.assign(
            wanted.reshape(-1), as_input(rows, self._key.form.of_rows(wanted), "the rows")
        )

    def delete(self, ids: Value) -> None:
        """Removes these rows, with their optimizer state and their counts towards `min_count`.

        Ids may repeat, and need not be stored. A deleted id is as one that was never pushed to, so
        a later push stores it anew. Checkpoints that were saved earlier still have its row.
        """
        self._native.erase(self._key.row_ids(ids).reshape(-1))

    def contains(self, ids: Value) -> npt.NDArray[np.bool_]:
        """Returns whether each id has a stored row, as a NumPy array with the shape of `ids`."""
        wanted = self._key.row_ids(ids)
        return self._native.contains(wanted.reshape(-1)).view(np.bool_).reshape(wanted.shape)

    def scan(self, batch_size: int = 65536) -> Iterator[RowBatch]:
        """Yields all stored rows as `(ids, rows)` arrays, with int64 ids in ascending order.

        It holds about 32 MB besides the batch, whatever the table's size. The table may change
        meanwhile: no id comes twice, and a row that is stored throughout comes once, with values
        from some moment of the scan.

        Args:
            batch_size: The number of rows in each batch but the last.
        """
        scan = self._native.scan(whole_number("batch_size", batch_size, least=1, most=2**63))

        def batches() -> Iterator[RowBatch]:
            while len((batch := scan.next())[0]):
                yield batch[0].view(np.int64), batch[1].reshape(-1, self.dim)

        return batches()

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

    def __contains__(self, id: int) -> bool:
        return bool(self.contains(id))

    def __bool__(self) -> bool:
        # Otherwise `if table:` would ask the servers for its length.
        return True

    def __repr__(self) -> str:
        return f"Table({self.name!r}, dim={self.dim})"


def row_type(dtype: str) -> _core.RowType:
    short = {"float32": "fp32", "bfloat16": "bf16"}.get(dtype, dtype)
    if short not in _core.RowType.__members__:
        raise ValueError(f'dtype must be "fp32" or "bf16", not {dtype!r}')
    return _core.RowType[short]
