"""What all modules share whose rows live in tables on the servers."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import torch

from kvtrain import _core, optim
from kvtrain.arguments import real_number, whole_number
from kvtrain.errors import ClosedError
from kvtrain.store import KVStore
from kvtrain.table import Table
from kvtrain.torch import table_entries
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.features import Feature, TableIds, host_ids
from kvtrain.torch.lookups import Lookup, RowGradient, to_device_of
from kvtrain.torch.placeholder import new_placeholder
from kvtrain.torch.pooling import pool
from kvtrain.torch.pretrained import PretrainedRows
from kvtrain.torch.table_copy import CollectionCopy, TableCopy
from kvtrain.values import RowSparse

# A row that max_norm has shortened may round to just above it, and must not shrink again.
_NORM_SLACK = 1 + 1e-6
_MAX_PREFETCHED = 4

# As torch.compiler.disable, but it imports the compiler only at the first call.
never_compiled = torch._compile._disable_dynamo


def state_dict_bytes(table: Table | TableCopy) -> int:
    """What the table's ids and rows take in a `state_dict`."""
    return len(table) * (8 + 4 * table.dim)


class TableModule(torch.nn.Module):
    """Pulls rows in the forward pass, and holds their gradients for the optimizer's step.

    The gradients are held as the `grad` of the parameter `touched_rows`, which has the values of
    each row that has one. So whatever zeroes, unscales or clips a model's gradients reaches them.
    The parameter has no values of its own. The `state_dict` has each table's `ids` and `rows`
    instead.

    A deep copy or a pickle of the module holds the rows in memory, and cannot be trained.
    """

    max_state_dict_bytes = 1 << 30
    """A larger table is refused by `state_dict` and by copies. It may be set for one module."""

    # By name, in the order of the names.
    tables: Mapping[str, Table | TableCopy]
    # The rows that the gradient of `touched_rows` is of.
    _held_lookup: Lookup | None

    def __init__(
        self,
        kv: KVStore | None,
        dims: Mapping[str, int],
        optimizer: optim.Optimizer | None = None,
        *,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        **table_options: Any,
    ) -> None:
        super().__init__()
        if padding_idx is not None:
            whole_number("padding_idx", padding_idx, least=-(2**63), most=2**64 - 1)
        self.max_norm = None if max_norm is None else real_number("max_norm", max_norm)
        self.norm_type = norm_type
        # Sorted, so that workers need not list them in the same order.
        names = sorted(dims)
        self.kv = kv
        if kv is None:
            self.optimizer = optimizer
            copies = [TableCopy.without_store(name, dims[name]) for name in names]
            self._use_tables(copies, CollectionCopy(copies))
        else:
            tables = [kv.table(name, dims[name], optimizer, **table_options) for name in names]
            self.optimizer = tables[0]._key.optimizer
            self._use_tables(tables, _core.Collection(kv._native, names))
        self.padding_idx = padding_idx
        # The part of the optimizer that steps it.
        self.stepper: Any = None
        # By table, the rows that max_norm has shortened since the last step.
        self.renormed: list[tuple[str, RowSparse]] = []
        self.touched_rows = new_placeholder(self.held_width)

    @property
    def name(self) -> str:
        """That of its first table, which no other module of an optimizer has."""
        return next(iter(self.tables))

    @property
    def label(self) -> str:
        more = len(self.tables) - 1
        return f"table {self.name!r}" + (f" (and {more} more of its collection)" if more else "")

    def check_size(self) -> None:
        """Raises if a table is too large to be copied to a worker."""
        for name, table in self.tables.items():
            try:
                size = state_dict_bytes(table)
            except ClosedError:
                raise ClosedError(
                    f"table {name!r} was in a store that is now closed; take a state_dict "
                    "or a copy while it is open"
                ) from None
            if size > self.max_state_dict_bytes and isinstance(table, Table):
                raise RuntimeError(
                    f"table {name!r} has {size} bytes, and a state_dict or a copy takes at "
                    f"most {self.max_state_dict_bytes} (max_state_dict_bytes); use kv.save, which "
                    "writes it from the servers"
                )

    def take_gradient(self) -> RowGradient | None:
        """The gradient that is held, which is then held no longer."""
        lookup, values = self._held_lookup, self.touched_rows.grad
        self.hold(None, None)
        return None if lookup is None or values is None else RowGradient(lookup, values)

    def holds_no_rows(self) -> bool:
        """Whether it holds a gradient that is of no lookup."""
        return self._held_lookup is None and self.touched_rows.grad is not None

    def hold(self, lookup: Lookup | None, gradient: torch.Tensor | None) -> None:
        """Replaces the gradient that is held. Without a lookup, it is of no rows."""
        parameter = self.touched_rows
        with torch._C.DisableTorchFunctionSubclass():
            parameter.grad = None
            count = 0 if gradient is None else len(gradient)
            parameter.data = parameter.new_zeros(()).expand(count, self.held_width)
            parameter.grad = None if gradient is None else gradient.to(parameter)
        self._held_lookup = lookup

    def leave_store(self, tables: list[TableCopy]) -> None:
        """From now on it reads these tables, and is frozen."""
        self.hold(None, None)
        self.kv, self.stepper, self.renormed = None, None, []
        self._use_tables(tables, CollectionCopy(tables))
        self.touched_rows.requires_grad_(False)

    def _use_tables(self, tables: list[Any], collection: Any) -> None:
        self.tables = {table.name: table for table in tables}
        self.collection = collection
        self._dims = [table.dim for table in tables]
        # Of a row of `touched_rows`.
        self.held_width = math.gcd(*self._dims)
        self._held_lookup = None
        self._prefetched: deque[Lookup] = deque(maxlen=_MAX_PREFETCHED)

    def entry_prefix(self, table: str) -> str:
        """What comes between the module's path and `ids` or `rows` in a `state_dict`."""
        return f"{table}."

    def _padding(self) -> int | None:
        return None if self.padding_idx is None else int(self.padding_idx) % 2**64

    def _load_pretrained(self, name: str, rows: PretrainedRows) -> bool:
        table, kv = self.tables[name], self.kv
        if rows.dim != table.dim:
            raise ValueError(f"table {name!r} has rows of {table.dim} values, not {rows.dim}")
        if kv is None:
            rows.assign_to(table, self._padding(), kv)
        elif kv._has_resumed or kv._awaits_admission:
            return False
        else:
            Collectives(kv).write_once(lambda: rows.assign_to(table, self._padding(), kv))
        return True

    def _prefetch(self, features: list[Feature]) -> None:
        if self.kv is None:
            return
        lookup = Lookup(self.collection, self._dims, host_ids(features), self._padding())
        self.collection.prefetch(lookup.planned, self.training, not self.training)
        self._prefetched.append(lookup)

    def _plan(self, ids: TableIds) -> Lookup:
        """A prefetch of these ids, if there is one. Those before it will not be used any more."""
        for index, lookup in enumerate(self._prefetched):
            if lookup.planned.is_of(ids, self._padding()):
                for _ in range(index + 1):
                    self._prefetched.popleft()
                return lookup
        return Lookup(self.collection, self._dims, ids, self._padding())

    def _look_up(self, features: list[Feature], mode: str | None) -> tuple[torch.Tensor, ...]:
        """Each feature's output, with its bags pooled by `mode`."""
        lookup = self._plan(host_ids(features))
        self.collection.pull(lookup.planned, self.training, not self.training)
        rows, like = torch.from_numpy(lookup.planned.rows()), self.touched_rows
        with torch._C.DisableTorchFunctionSubclass():
            learns = self.training and like.requires_grad and torch.is_grad_enabled()
            if self.max_norm is not None:
                self._renorm(lookup, rows, self.max_norm, keeps=learns and bool(self.stepper))
            rows = to_device_of(like, rows, like.dtype)
        used: set[int] = set()
        if learns:
            rows.requires_grad_().register_post_accumulate_grad_hook(
                lambda leaf: self._accumulate(lookup, used, leaf)
            )
        return pool(rows, lookup, features, mode, used)

    def _renorm(self, lookup: Lookup, values: torch.Tensor, max_norm: float, keeps: bool) -> None:
        tables = zip(self.tables, lookup.table_tensors(values), strict=True)
        for index, (name, rows) in enumerate(tables):
            norms = rows.norm(self.norm_type, dim=1, keepdim=True)
            long = norms[:, 0] > max_norm * _NORM_SLACK
            rows[long] *= max_norm / (norms[long] + 1e-7)
            if keeps and long.any():
                ids = torch.from_numpy(lookup.planned.ids(index))
                self.renormed.append((name, RowSparse(ids[long], rows[long])))

    def _accumulate(self, lookup: Lookup, used: set[int], leaf: torch.Tensor) -> None:
        if self.stepper is None:
            raise RuntimeError(
                f"nothing steps {self.label}: give its model to a "
                "DistributedOptimizer, or freeze it with requires_grad_(False)"
            )
        assert leaf.grad is not None
        gradient, leaf.grad = RowGradient(lookup, leaf.grad), None
        if len(used) < len(lookup.tables):
            gradient = gradient.of_features(used)
        used.clear()
        if self._held_lookup and (earlier := self.take_gradient()):
            gradient = earlier.plus(gradient)
        self.hold(gradient.lookup, gradient.values.view(-1, self.held_width))
        self.stepper.note_gradient()

    def __getstate__(self) -> dict[str, Any]:
        self.check_size()
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        like = self.touched_rows
        return state | {
            "kv": None,
            "tables": {
                name: TableCopy(table) if isinstance(table, Table) else table
                for name, table in self.tables.items()
            },
            "collection": None,
            "stepper": None,
            "renormed": [],
            "_held_lookup": None,
            "_prefetched": None,
            "_parameters": state["_parameters"]
            | {"touched_rows": like.new_empty(0).requires_grad_(like.requires_grad)},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1 pickled a module's one table as `table`.
        tables = [state.pop("table")] if "table" in state else list(state["tables"].values())
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._use_tables(tables, CollectionCopy(tables))
        self.touched_rows = new_placeholder(self.held_width, like=self.touched_rows)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[prefix + "touched_rows"]
        if table_entries.are_tables_left_out():
            return
        self.check_size()
        for name, table in self.tables.items():
            contents, path = table.contents(), prefix + self.entry_prefix(name)
            destination[path + "ids"] = torch.from_numpy(contents.ids)
            destination[path + "rows"] = torch.from_numpy(contents.rows)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # Torch loads what a subclass has added, and takes the tables' entries for unexpected.
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        missing_keys[:] = [name for name in missing_keys if name != prefix + "touched_rows"]
        if table_entries.are_tables_left_out():
            return
        contents = {}
        for name, table in self.tables.items():
            keys, found = table_entries.find(state_dict, prefix + self.entry_prefix(name), name)
            unexpected_keys[:] = [key for key in unexpected_keys if key not in keys]
            if absent := [key for key in keys if key not in found]:
                missing_keys.extend(absent)
                continue
            try:
                contents[name] = table_entries.checked(table.dim, *(found[key] for key in keys))
            except ValueError as error:
                error_msgs.append(f"{keys[1]} cannot be loaded: {error}")
        try:
            if contents:
                self._replace_rows(contents)
        except ValueError as error:
            error_msgs.append(f"{prefix}rows cannot be loaded: {error}")

    def _replace_rows(self, contents: dict[str, tuple[torch.Tensor, torch.Tensor]]) -> None:
        def replace() -> None:
            for name, (ids, rows) in contents.items():
                self.tables[name].replace(ids, rows)

        self.renormed.clear()
        if self.stepper:
            self.stepper.collectives.write_once(replace)
        # A restarted worker runs its script from the top, which must not rewind the job.
        elif not (self.kv and self.kv._awaits_admission and any(map(len, self.tables.values()))):
            replace()


def check_mode(mode: str) -> None:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"unknown mode {mode!r}; use sum, mean or max")
