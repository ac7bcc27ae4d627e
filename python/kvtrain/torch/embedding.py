"""Modules whose rows live in a table on the servers."""

from typing import Any

import torch
import torch.nn.functional as F

from kvtrain import optim
from kvtrain.arguments import whole_number
from kvtrain.keys import Key
from kvtrain.store import KVStore
from kvtrain.values import RowSparse

_ID_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint32, torch.uint8)


class TableModule(torch.nn.Module):
    """Pulls rows in the forward pass, and holds their gradients for the optimizer's step.

    The gradients are held as the `grad` of the parameter `touched_rows`, which has a row for each
    id that has one. So whatever zeroes, unscales or clips a model's gradients reaches them. The
    parameter has no values of its own, and is left out of the `state_dict`.
    """

    def __init__(
        self,
        kv: KVStore,
        name: Key,
        dim: int,
        optimizer: optim.Optimizer | None = None,
        *,
        padding_idx: int | None = None,
        **table_options: Any,
    ) -> None:
        super().__init__()
        if padding_idx is not None:
            whole_number("padding_idx", padding_idx, least=-(2**63), most=2**64 - 1)
        self.kv = kv
        self.table = kv.table(name, dim, optimizer, **table_options)
        self.optimizer = optimizer
        self.embedding_dim = dim
        self.padding_idx = padding_idx
        self.touched_rows = torch.nn.Parameter(torch.empty(0, dim))
        # The part of the optimizer that steps it.
        self.stepper: Any = None
        self._touched_ids = torch.empty(0, dtype=torch.int64)

    def take_gradient(self) -> RowSparse | None:
        """The gradient that is held, which is then held no longer."""
        ids, rows = self._touched_ids, self.touched_rows.grad
        self.hold(ids[:0], None)
        return None if rows is None else RowSparse(ids, rows.float())

    def hold(self, ids: torch.Tensor, gradient: torch.Tensor | None) -> None:
        """Replaces the gradient that is held."""
        parameter = self.touched_rows
        parameter.grad = None
        parameter.data = parameter.data.new_zeros(()).expand(len(ids), self.embedding_dim)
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

        rows = rows.to(self.touched_rows)
        if self.training and self.touched_rows.requires_grad and torch.is_grad_enabled():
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

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        pass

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
        unexpected_keys.extend(name for name in state_dict if name.startswith(prefix))


class Embedding(TableModule):
    """As `torch.nn.Embedding`, for any 64-bit ids.

    After `eval()` it takes no gradients and creates no rows, and untrained ids read as zeros.

    Args:
        kv: The store.
        name: The table's.
        dim: The length of a row.
        optimizer: By default the servers use the settings of the module's parameter group.
        padding_idx: An id whose row is zeros, and is never trained or stored.
        table_options: As for `KVStore.table`.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows, places, _ = self._look_up(input)
        return F.embedding(places, rows)


class EmbeddingBag(TableModule):
    """As `torch.nn.EmbeddingBag`, for any 64-bit ids. The other arguments are `Embedding`'s."""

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
