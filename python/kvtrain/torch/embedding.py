"""Modules whose rows live in a table on the servers."""

import functools
from typing import Any

import torch
import torch.nn.functional as F

from kvtrain import optim
from kvtrain.arguments import real_number, whole_number
from kvtrain.errors import ClosedError
from kvtrain.keys import Key
from kvtrain.store import KVStore
from kvtrain.table import Table
from kvtrain.torch import table_entries
from kvtrain.torch.placeholder import new_placeholder
from kvtrain.torch.table_copy import TableCopy
from kvtrain.values import RowSparse

_ID_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint32, torch.uint8)
# A row that max_norm has shortened may round to just above it, and must not shrink again.
_NORM_SLACK = 1 + 1e-6


class TableModule(torch.nn.Module):
    """Pulls rows in the forward pass, and holds their gradients for the optimizer's step.

    The gradients are held as the `grad` of the parameter `touched_rows`, which has a row for each
    id that has one. So whatever zeroes, unscales or clips a model's gradients reaches them. The
    parameter has no values of its own. The `state_dict` has the table's `ids` and `rows` instead.

    A deep copy or a pickle of the module holds the rows in memory, and cannot be trained.
    """

    max_state_dict_bytes = 1 << 30
    """A larger table is refused by `state_dict` and by copies. It may be set for one module."""

    def __init__(
        self,
        kv: KVStore,
        name: Key,
        dim: int,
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
        table = kv.table(name, dim, optimizer, **table_options)
        self.kv: KVStore | None = kv
        self.table: Table | TableCopy = table
        self.optimizer = table._key.optimizer
        self.embedding_dim = dim
        self.padding_idx = padding_idx
        self.touched_rows = new_placeholder(dim)
        # The part of the optimizer that steps it.
        self.stepper: Any = None
        # The rows that max_norm has shortened since the last step.
        self.renormed: list[RowSparse] = []
        self._touched_ids = torch.empty(0, dtype=torch.int64)

    def check_size(self) -> None:
        """Raises if the table is too large to be copied to a worker."""
        try:
            size = len(self.table) * (8 + 4 * self.embedding_dim)
        except ClosedError:
            raise ClosedError(
                f"table {self.table.name!r} was in a store that is now closed; take a state_dict "
                "or a copy while it is open"
            ) from None
        if size > self.max_state_dict_bytes and isinstance(self.table, Table):
            raise RuntimeError(
                f"table {self.table.name!r} has {size} bytes, and a state_dict or a copy takes at "
                f"most {self.max_state_dict_bytes} (max_state_dict_bytes); use kv.save, which "
                "writes it from the servers"
            )

    def take_gradient(self) -> RowSparse | None:
        """The gradient that is held, which is then held no longer."""
        ids, rows = self._touched_ids, self.touched_rows.grad
        self.hold(ids[:0], None)
        return None if rows is None else RowSparse(ids, rows.float())

    def hold(self, ids: torch.Tensor, gradient: torch.Tensor | None) -> None:
        """Replaces the gradient that is held."""
        parameter = self.touched_rows
        parameter.grad = None
        parameter.data = parameter.new_zeros(()).expand(len(ids), self.embedding_dim)
        parameter.grad = None if gradient is None else gradient.to(parameter)
        self._touched_ids = ids

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, dim={self.embedding_dim}"

    def _look_up(self, input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int | None]:
        """The distinct rows, each id's place among them, and the place of the padding row."""
        if not isinstance(input, torch.Tensor) or input.dtype not in (*_ID_TYPES, torch.uint64):
            kind = getattr(input, "dtype", type(input).__name__)
            raise TypeError(
                f"table {self.table.name!r}: ids must be a tensor of integers, not {kind}"
            )
        signed = input.view(torch.int64) if input.dtype == torch.uint64 else input.long()
        distinct, places = torch.unique(signed, return_inverse=True)
        ids = distinct.cpu()
        rows = torch.empty(len(ids), self.embedding_dim, dtype=torch.float32, device="cpu")
        self.table.pull(ids, create=self.training, out=rows, exact=not self.training)

        kept: torch.Tensor | slice = slice(None)
        padding = None
        if self.padding_idx is not None:
            is_padding = ids == (self.padding_idx + 2**63) % 2**64 - 2**63
            if is_padding.any():
                padding, kept = int(is_padding.nonzero()), ~is_padding
                rows[padding] = 0

        learns = self.training and self.touched_rows.requires_grad and torch.is_grad_enabled()
        if self.max_norm is not None:
            norms = rows.norm(self.norm_type, dim=1, keepdim=True)
            long = norms[:, 0] > self.max_norm * _NORM_SLACK
            rows[long] *= self.max_norm / (norms[long] + 1e-7)
            if learns and self.stepper and long.any():
                self.renormed.append(RowSparse(ids[long], rows[long]))

        rows = rows.to(self.touched_rows)
        if learns:
            rows.requires_grad_().register_post_accumulate_grad_hook(
                lambda leaf: self._accumulate(ids, kept, leaf)
            )
        return rows, places.to(rows.device), padding

    def _accumulate(
        self, ids: torch.Tensor, kept: torch.Tensor | slice, leaf: torch.Tensor
    ) -> None:
        if self.stepper is None:
            raise RuntimeError(
                f"nothing steps table {self.table.name!r}: give its model to a "
                "DistributedOptimizer, or freeze it with requires_grad_(False)"
            )
        assert leaf.grad is not None
        ids, gradient, leaf.grad = ids[kept], leaf.grad[kept], None
        if (earlier := self.touched_rows.grad) is not None:
            ids, places = torch.unique(torch.cat([self._touched_ids, ids]), return_inverse=True)
            terms = torch.cat([earlier, gradient])
            gradient = terms.new_zeros(len(ids), self.embedding_dim)
            gradient.index_add_(0, places.to(terms.device), terms)
        self.hold(ids, gradient)
        self.stepper.note_gradient()

    def __getstate__(self) -> dict[str, Any]:
        self.check_size()
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        like = self.touched_rows
        return state | {
            "kv": None,
            "table": TableCopy(self.table) if isinstance(self.table, Table) else self.table,
            "stepper": None,
            "renormed": [],
            "_parameters": state["_parameters"]
            | {"touched_rows": like.new_empty(0).requires_grad_(like.requires_grad)},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.touched_rows = new_placeholder(self.embedding_dim, like=self.touched_rows)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[prefix + "touched_rows"]
        if table_entries.are_tables_left_out():
            return
        self.check_size()
        contents = self.table.contents()
        destination[prefix + "ids"] = torch.from_numpy(contents.ids)
        destination[prefix + "rows"] = torch.from_numpy(contents.rows)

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
        # Torch loads what a subclass has added, and takes the table's entries for unexpected.
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        missing_keys[:] = [name for name in missing_keys if name != prefix + "touched_rows"]
        if table_entries.are_tables_left_out():
            return
        names, found = [prefix + "ids", prefix + "rows"], state_dict
        if not any(name in found for name in names):
            whole = table_entries.whole_state_dict()
            exported = [f"{self.table.name}.ids", f"{self.table.name}.rows"]
            if all(name in whole for name in exported):
                names, found = exported, dict(whole)
        unexpected_keys[:] = [name for name in unexpected_keys if name not in names]
        if absent := [name for name in names if name not in found]:
            missing_keys.extend(absent)
            return
        try:
            ids, rows = found[names[0]], found[names[1]]
            self._replace_rows(*table_entries.checked_entries(ids, rows, self.embedding_dim))
        except ValueError as error:
            error_msgs.append(f"{names[1]} cannot be loaded: {error}")

    def _replace_rows(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        self.renormed.clear()
        replace = functools.partial(self.table.replace, ids, rows)
        if self.stepper:
            self.stepper.collectives.write_once(replace)
        # A restarted worker runs its script from the top, which must not rewind the job.
        elif not (self.kv and self.kv._awaits_admission and len(self.table)):
            replace()


class Embedding(TableModule):
    """A `torch.nn.Embedding` for any 64-bit ids, whose rows are sharded over the servers.

    The `DistributedOptimizer` of its model trains it. After `eval()` it takes no gradients and
    creates no rows, and ids that were never trained read as zeros.

    Its attribute `table` is the `kvtrain.Table`, whose `ids` and `rows` are in the `state_dict`. A
    `state_dict` or a copy of the module is refused if they exceed the attribute
    `max_state_dict_bytes`, which is 1 GiB.

    Args:
        kv: The store, from `kvtrain.create`.
        name: The table's key in the store.
        dim: The number of values in a row.
        optimizer: One of `kvtrain.optim`. By default the servers use the torch optimizer's settings
            for the module's parameter group.
        padding_idx: An id whose row is zeros, and is never trained or stored.
        max_norm: Rows that are looked up are scaled down to this norm, of order `norm_type`.
        table_options: More arguments of `KVStore.table`, such as `compression` and `max_rows`.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Pulls the rows of the ids in `input`, and returns them as `input.shape + (dim,)`."""
        rows, places, _ = self._look_up(input)
        return F.embedding(places, rows)


class EmbeddingBag(TableModule):
    """A `torch.nn.EmbeddingBag` for any 64-bit ids, whose rows are sharded over the servers.

    It takes the arguments of `kvtrain.torch.Embedding`, and is trained and saved in the same way.

    Args:
        mode: How a bag's rows are pooled: "sum", "mean" or "max".
        include_last_offset: Whether `offsets` ends with the number of ids, as in the CSR format.
    """

    def __init__(
        self,
        kv: KVStore,
        name: Key,
        dim: int,
        optimizer: optim.Optimizer | None = None,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **table_options: Any,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"unknown mode {mode!r}; use sum, mean or max")
        super().__init__(kv, name, dim, optimizer, padding_idx=padding_idx, **table_options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Pulls the rows of the ids in `input`, and returns one pooled row for each bag.

        A two-dimensional `input` has a bag in each row. For a one-dimensional one, `offsets` gives
        where each bag starts.
        """
        rows, places, padding = self._look_up(input)
        return F.embedding_bag(
            places,
            rows,
            None if offsets is None else offsets.to(places),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )
