"""The part that a model's tables take in an optimizer's step."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from kvtrain import optim
from kvtrain.store import KVStore
from kvtrain.torch.embedding import TableModule
from kvtrain.torch.server_settings import Group, server_settings
from kvtrain.values import RowSparse


class TableStep:
    """Steps one table, at a rate that follows its parameter group's."""

    def __init__(self, module: TableModule, optimizer: torch.optim.Optimizer) -> None:
        self.module = module
        self._optimizer = optimizer
        self._group_index = _place_in_groups(module.touched_rows, optimizer.param_groups)
        self._first_lr = float(self._group["lr"])
        self._settings: optim.Optimizer | None = None
        self._withheld: RowSparse | None = None
        self._stand_in: float | None = None
        self._update_settings()
        module.is_stepped = True

    def withhold(self) -> float:
        """Takes the gradient out of the model until `push`, and returns its squared norm."""
        self._withheld = self.module.take_gradient()
        self._stand_in = None
        return 0.0 if self._withheld is None else float(self._withheld.rows.norm()) ** 2

    def stand_in(self, norm: float) -> None:
        """Shows a gradient of this norm in place of the withheld one, which is scaled as it is.

        Workers that all show the same norm so clip and unscale alike.
        """
        row = self.module.touched_rows.new_zeros(1, self.module.embedding_dim)
        row[0, 0] = norm
        self.module.hold(torch.zeros(1, dtype=torch.int64), row)
        self._stand_in = float(row[0, 0])

    def remove_stand_in(self) -> None:
        shown = self.module.take_gradient()
        if shown is not None and self._withheld is not None and self._stand_in:
            self._withheld.rows *= float(shown.rows[0, 0]) / self._stand_in
        self._stand_in = None

    def push(self, weight: float) -> None:
        gradient = self._withheld or self.module.take_gradient()
        self._withheld = None
        if self.module.touched_rows.requires_grad:
            self._update_settings()
            self.module.kv.push(self.module.table.name, gradient if weight else None, weight=weight)

    def discard(self) -> None:
        self.module.take_gradient()
        self._withheld = self._stand_in = None

    @property
    def _group(self) -> Group:
        return self._optimizer.param_groups[self._group_index]

    def _update_settings(self) -> None:
        name, group = self.module.table.name, self._group
        own: Any = self.module.optimizer
        if own is None:
            settings = server_settings(self._optimizer, group, f"give table {name!r} an optimizer=")
        else:
            # The table's own rate stands for the group's before a scheduler, or at a cycle's peak.
            base = float(group.get("max_lr") or group.get("initial_lr") or self._first_lr)
            settings = dataclasses.replace(
                own, lr=own.lr * (float(group["lr"]) / base if base else 1)
            )
        if settings != self._settings:
            self.module.kv.set_optimizer(settings, keys=[name])
            self._settings = settings


def table_steps(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, kv: KVStore
) -> list[TableStep]:
    modules = [module for module in model.modules() if isinstance(module, TableModule)]
    names = [module.table.name for module in modules]
    for module, name in zip(modules, names, strict=True):
        if module.kv is not kv:
            raise ValueError(f"table {name!r} is in another store than the optimizer's")
        if names.count(name) > 1:
            raise ValueError(f"two modules have table {name!r}; to share it, use one module twice")
    return [TableStep(module, optimizer) for module in modules]


def _place_in_groups(parameter: torch.nn.Parameter, groups: Sequence[Group]) -> int:
    """A table that no group lists joins the first, where loss scaling will find its gradient."""
    for index, group in enumerate(groups):
        if any(parameter is listed for listed in group["params"]):
            return index
    groups[0]["params"].append(parameter)
    if "param_names" in groups[0]:
        groups[0]["param_names"].append("touched_rows")
    return 0
