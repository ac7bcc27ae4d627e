"""A checkpoint of the store, as a folder beside a framework's own files.

Those files have the model and the optimizer's state, so they load without kvtrain. This folder has
what they cannot hold: error feedback, the state of local steps, the counters of tables' rows, and
the tables themselves if they are too large for a `state_dict`.
"""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from kvtrain import _core
from kvtrain.checkpoints import CheckpointHooks
from kvtrain.compression import has_residuals
from kvtrain.errors import CheckpointError
from kvtrain.store import KVStore
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.frameworks.optimizer import FrameworkOptimizer
from kvtrain.torch.frameworks.stores import table_modules
from kvtrain.torch.table_entries import tables_left_out
from kvtrain.torch.table_module import state_dict_bytes

_KEY = "framework"
_WITHOUT_IT = (
    "a run that resumes there has the model and the optimizer's state, and starts error feedback "
    "and the outer optimizer of local steps anew"
)


def leaving_out_tables(leaves_out: bool) -> contextlib.AbstractContextManager[None]:
    return tables_left_out() if leaves_out else contextlib.nullcontext()


def has_large_table(model: torch.nn.Module) -> bool:
    """Whether a table is too large for a `state_dict`."""
    return any(
        state_dict_bytes(table) > module.max_state_dict_bytes
        for module in table_modules(model).values()
        for table in module.tables.values()
    )


def read_record(folder: str) -> dict[str, Any] | None:
    """What `ServerCheckpoint.save` has noted in `folder`, or None if it has not saved there."""
    text = _core.read_extra(folder) if _is_supported(folder) else None
    extra = None if text is None else CheckpointHooks().unpack(text, refresh=False)
    return extra.get(_KEY) if isinstance(extra, dict) else None


class ServerCheckpoint:
    """Every worker makes the same calls of `save`, `find` and `load`."""

    def __init__(
        self,
        kv: KVStore,
        model: torch.nn.Module,
        optimizers: Sequence[FrameworkOptimizer],
        folder: str,
    ) -> None:
        self._kv = kv
        self._optimizers = optimizers
        self._layout = [each.layout for each in optimizers]
        self._tables = [name for each in table_modules(model).values() for name in each.tables]
        self._folder = folder

    @property
    def is_needed(self) -> bool:
        """Whether a run needs it in order to resume exactly."""
        return bool(self._tables) or any(
            has_residuals(each.compression) or each.local_steps for each in self._optimizers
        )

    def save(self, holds_only_copy: bool) -> bool:
        """Returns False if the servers cannot write there, and the run can resume without it.

        With `holds_only_copy`, the tables are in no file of the framework.
        """
        record = {"layout": self._layout, "tables": self._tables if holds_only_copy else []}
        try:
            if not _is_supported(self._folder):
                raise ValueError("the servers write only to a file system or to s3://")
            self._kv.save(self._folder, {_KEY: record}, keep=1, whole=True)
        except ValueError as error:
            if holds_only_copy:
                raise CheckpointError(f"the tables cannot be saved: {error}") from None
            self._warn(f"the store is not saved with the checkpoint ({error}); {_WITHOUT_IT}")
            return False
        finally:
            # The framework may remove the folder, which an open file on NFS would prevent.
            self._kv._native.unlock_folder(self._folder)
        return True

    def find(self) -> dict[str, Any] | None:
        """The folder's record, if every worker sees it."""
        record = read_record(self._folder)
        return record if all(Collectives(self._kv).gather("record", record).values()) else None

    def load(self) -> None:
        """Call it once the framework's files are loaded."""
        record = self.find()
        if record and record["tables"]:
            if missing := set(self._tables) - set(record["tables"]):
                raise CheckpointError(f"{self._folder} lacks the tables {sorted(missing)}")
        elif not record or record["layout"] != self._layout:
            if self.is_needed:
                problem = "was saved with other options" if record else "is missing on some host"
                self._warn(f"{self._folder} {problem}; {_WITHOUT_IT}")
            return
        self._kv.load(self._folder, strict=False)

    def _warn(self, text: str) -> None:
        if self._kv.rank == 0:
            warnings.warn(text, stacklevel=3)


def _is_supported(folder: str) -> bool:
    return "://" not in folder or folder.startswith("s3://")
