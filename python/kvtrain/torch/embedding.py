"""Modules whose rows live in one table on the servers."""

from typing import Any, TypeVar

import torch

from kvtrain import optim
from kvtrain.keys import Key, name_of
from kvtrain.store import KVStore
from kvtrain.table import Table
from kvtrain.torch.features import bags, sequence
from kvtrain.torch.pretrained import open_pretrained
from kvtrain.torch.table_copy import TableCopy
from kvtrain.torch.table_module import TableModule, check_mode, never_compiled
from kvtrain.values import Value

_Module = TypeVar("_Module", bound="_OneTable")


class _OneTable(TableModule):
    def __init__(
        self,
        kv: KVStore | None,
        name: Key,
        dim: int,
        optimizer: optim.Optimizer | None = None,
        *,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        **table_options: Any,
    ) -> None:
        super().__init__(
            kv,
            {name_of(name): dim},
            optimizer,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            **table_options,
        )
        self.embedding_dim = dim

    @classmethod
    def from_pretrained(
        cls: type[_Module],
        kv: KVStore | None,
        name: Key,
        source: Value,
        ids: Value | None = None,
        *,
        tensor: str | None = None,
        freeze: bool = True,
        **options: Any,
    ) -> _Module:
        """Makes a module as wide as the rows of `source`, and calls its `load_pretrained`.

        As in torch, it is frozen unless `freeze` is false. `options` go to the constructor.
        """
        rows = open_pretrained(name_of(name), source, ids, tensor)
        module = cls(kv, name, rows.dim, **options)
        module._load_pretrained(module.name, rows)
        return module.requires_grad_(not freeze)

    def load_pretrained(
        self, source: Value, ids: Value | None = None, *, tensor: str | None = None
    ) -> bool:
        """Gives the table its first rows, a few megabytes at a time. Every worker calls it.

        It never rewinds a job: in a restarted worker, and once `resume` has found a checkpoint, it
        does nothing and returns False.

        Args:
            source: A matrix of any floating-point type, such as a tensor or a `numpy.memmap`, or
                the path of a safetensors file.
            ids: An id for each row. By default they are an exported table's own, or else 0, 1, ...
            tensor: The matrix's name in the file. By default it is the exported table of the same
                name, or else the file's only matrix.
        """
        return self._load_pretrained(self.name, open_pretrained(self.name, source, ids, tensor))

    @property
    def table(self) -> Table | TableCopy:
        return self.tables[self.name]

    @never_compiled
    def prefetch(self, input: torch.Tensor) -> None:
        """Starts to fetch the rows for a later call with these ids, as a collection's does."""
        self._prefetch([sequence(self.label, 0, input)])

    def extra_repr(self) -> str:
        return f"{self.name!r}, dim={self.embedding_dim}"

    def entry_prefix(self, table: str) -> str:
        return ""


class Embedding(_OneTable):
    """A `torch.nn.Embedding` for any 64-bit ids, whose rows are sharded over the servers.

    The `DistributedOptimizer` of its model trains it. After `eval()` it takes no gradients and
    creates no rows, and ids that were never trained read as zeros.

    Its attribute `table` is the `kvtrain.Table`, whose `ids` and `rows` are in the `state_dict`. A
    `state_dict` or a copy of the module is refused if they exceed the attribute
    `max_state_dict_bytes`, which is 1 GiB. Its method `prefetch(input)` is as an
    `EmbeddingCollection`'s.

    Its method `load_pretrained(source, ids=None, *, tensor=None)` streams a matrix or a safetensors
    file into the table, as an `EmbeddingCollection`'s does. The class method
    `from_pretrained(kv, name, source, ids=None, *, tensor=None, freeze=True, **options)` makes a
    module of that width and loads it.

    Args:
        kv: The store, from `kvtrain.create`, or `None` for a model that `load_export` will fill.
        name: The table's key in the store.
        dim: The number of values in a row.
        optimizer: One of `kvtrain.optim`. By default the servers use the torch optimizer's settings
            for the module's parameter group.
        padding_idx: An id whose row is zeros, and is never trained or stored.
        max_norm: Rows that are looked up are scaled down to this norm, of order `norm_type`.
        table_options: More arguments of `KVStore.table`, such as `dtype` and `max_rows`.
    """

    @never_compiled
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Pulls the rows of the ids in `input`, and returns them as `input.shape + (dim,)`."""
        return self._look_up([sequence(self.label, 0, input)], None)[0]


class EmbeddingBag(_OneTable):
    """A `torch.nn.EmbeddingBag` for any 64-bit ids, whose rows are sharded over the servers.

    It takes the arguments of `kvtrain.torch.Embedding`, and is trained and saved in the same way.

    Args:
        mode: How a bag's rows are pooled: "sum", "mean" or "max".
        include_last_offset: Whether `offsets` ends with the number of ids, as in the CSR format.
    """

    def __init__(
        self,
        kv: KVStore | None,
        name: Key,
        dim: int,
        optimizer: optim.Optimizer | None = None,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **table_options: Any,
    ) -> None:
        check_mode(mode)
        super().__init__(kv, name, dim, optimizer, padding_idx=padding_idx, **table_options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @never_compiled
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
        feature = bags(self.label, 0, input, offsets, per_sample_weights, self.include_last_offset)
        return self._look_up([feature], self.mode)[0]
