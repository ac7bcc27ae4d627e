"""The part that a model's tables take in an optimizer's step."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import torch

from kvtrain import optim
from kvtrain.store import KVStore
from kvtrain.torch.embedding import TableModule
from kvtrain.torch.server_settings import Group, server_settings
from kvtrain.values import RowSparse


class TableStep:
    """Steps one table, at a rate that follows its parameter group's.

    One optimizer at a time steps a table, and the others' steps do nothing. It is the newest that
    lists the table or, where none does, the newest.
    """

    def __init__(self, module: TableModule, optimizer: torch.optim.Optimizer) -> None:
        self.module = module
        self._optimizer = optimizer
        self._listed_in = _group_of(module.touched_rows, optimizer.param_groups)
        self.highest_lr = float(self._group["lr"])
        self._settings: optim.Optimizer | None = None
        self._withheld: RowSparse | None = None
        self._stand_in: tuple[torch.Tensor, float] | None = None

        earlier: TableStep | None = module.stepper
        if self._listed_in is None and earlier and earlier._listed_in is not None:
            return
        self._update_settings()
        if earlier and earlier._listed_in is None:
            _unlist(module.touched_rows, earlier._group)
        if self._listed_in is None:
            # Loss scaling finds gradients through the groups.
            _enlist(module.touched_rows, self._group)
        module.stepper = self

    def withhold(self) -> float:
        """Takes the gradient out of the model until `push`, and returns its squared norm."""
        if self._stand_in and self.module.touched_rows.grad is self._stand_in[0]:
            self.remove_stand_in()
        else:
            self._withheld, self._stand_in = self._take(), None
        return 0.0 if self._withheld is None else float(self._withheld.rows.norm()) ** 2

    def stand_in(self, norm: float) -> None:
        """Shows a gradient of this norm in place of the withheld one, which is scaled as it is.

        Workers that all show the same norm so clip and unscale alike.
        """
        if self._is_stepper:
            row = self.module.touched_rows.new_zeros(1, self.module.embedding_dim)
            row[0, 0] = norm
            self.module.hold(torch.zeros(1, dtype=torch.int64), row)
            self._stand_in = row, float(row[0, 0])

    def remove_stand_in(self) -> None:
        shown = self._take()
        if shown and self._withheld and self._stand_in and self._stand_in[1]:
            self._withheld.rows *= float(shown.rows[0, 0]) / self._stand_in[1]
        self._stand_in = None

    def push(self, weight: float) -> None:
        gradient, self._withheld = self._withheld or self._take(), None
        if self._is_stepper:
            self._update_settings()
            self.module.kv.push(self.module.table.name, gradient if weight else None, weight=weight)

    def discard(self) -> None:
        self._take()
        self._withheld = self._stand_in = None

    @property
    def _is_stepper(self) -> bool:
        return self.module.stepper is self

    def _take(self) -> RowSparse | None:
        return self.module.take_gradient() if self._is_stepper else None

    @property
    def _group(self) -> Group:
        return self._optimizer.param_groups[self._listed_in or 0]

    def _update_settings(self) -> None:
        name, group = self.module.table.name, self._group
        own: Any = self.module.optimizer
        if own is None:
            settings = server_settings(self._optimizer, group, f"give table {name!r} an optimizer=")
        else:
            # The table's own rate stands for the highest that the group has had, or is to have.
            lr = float(group["lr"])
            self.highest_lr = max(self.highest_lr, lr)
            peak = max(
                self.highest_lr, *(float(group.get(name, 0)) for name in ("initial_lr", "max_lr"))
            )
            settings = dataclasses.replace(own, lr=own.lr * (lr / peak if peak else 1))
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


def _group_of(parameter: torch.nn.Parameter, groups: Sequence[Group]) -> int | None:
    lists = (any(parameter is each for each in group["params"]) for group in groups)
    return next((index for index, listed in enumerate(lists) if listed), None)


def _enlist(parameter: torch.nn.Parameter, group: Group) -> None:
    group["params"].append(parameter)
    group.get("param_names", []).append("touched_rows")


def _unlist(parameter: torch.nn.Parameter, group: Group) -> None:
    kept = [each is not parameter for each in group["params"]]
    for name in {"params", "param_names"} & group.keys():
        group[name] = list(itertools.compress(group[name], kept))
