"""The part that a model's tables take in an optimizer's step."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from kvtrain import key_state, optim
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.contribution import Contribution
from kvtrain.torch.sender import Sender
from kvtrain.torch.server_settings import Group, server_settings
from kvtrain.torch.table_contribution import TableContribution
from kvtrain.torch.table_module import TableModule

# Two values of norm 1, so that a change to them shows whether it is a scaling.
_STAND_IN = (0.6, -0.8)


class TableStep:
    """Steps one module's tables, at a rate that follows its parameter group's.

    One optimizer at a time steps a table, and the others' steps do nothing. It is the newest that
    lists the table or, where none does, the newest.
    """

    def __init__(
        self,
        module: TableModule,
        optimizer: torch.optim.Optimizer,
        collectives: Collectives,
        sender: Sender,
    ) -> None:
        self.module = module
        self.collectives = collectives
        self._sender = sender
        self._optimizer = optimizer
        self._listed_in = _group_of(module.touched_rows, optimizer.param_groups)
        self._first_lr = self.highest_lr = float(self._group["lr"])
        self._settings: optim.Optimizer | None = None
        self._withheld: Contribution | None = None
        self._stand_in: tuple[torch.Tensor, list[float]] | None = None

        earlier: TableStep | None = module.stepper
        # A table that follows its group has the state of that group's optimizer.
        self.starts_anew = bool(
            earlier and earlier._optimizer is not optimizer and module.optimizer is None
        )
        if self._listed_in is None and earlier and earlier._listed_in is not None:
            return
        self._send_settings()
        if earlier and earlier._listed_in is None:
            _remove_from_group(module.touched_rows, earlier._group)
        if self._listed_in is None:
            # Loss scaling finds gradients through the groups.
            _add_to_group(module.touched_rows, self._group)
        module.stepper = self

    @property
    def is_stepper(self) -> bool:
        return self.module.stepper is self

    def note_gradient(self) -> None:
        self._sender.note_gradient(self.module.touched_rows)

    def withhold(self, weight: float) -> Contribution:
        """Takes the gradient out of the model until `push`. Only the stepper may."""
        if self._withheld and self._stand_in and self.module.holds_no_rows():
            self.remove_stand_in()
            return self._withheld
        self._send_renormed_rows()
        self._send_settings()
        self._withheld = TableContribution(self.collectives.kv, self.module, weight)
        self._stand_in = None
        return self._withheld

    def stand_in(self, norm: float) -> None:
        """Shows a gradient of this norm in place of the withheld one, which is scaled as it is.

        Workers that all show the same norm so clip and unscale alike.
        """
        rows = self.module.touched_rows.new_zeros(len(_STAND_IN), self.module.held_width)
        rows[:, 0] = torch.tensor(_STAND_IN) * norm
        self.module.hold(None, rows)
        self._stand_in = rows, rows[:, 0].tolist()

    def remove_stand_in(self) -> None:
        shown, stand_in, self._stand_in = self.module.touched_rows.grad, self._stand_in, None
        self.module.hold(None, None)
        if shown is None or not (stand_in and self._withheld):
            return
        if not all(each and math.isfinite(each) for each in stand_in[1]):
            return
        first, second = (float(shown[i, 0]) / each for i, each in enumerate(stand_in[1]))
        if not math.isfinite(second):
            return
        if not math.isclose(first, second, rel_tol=0.02):
            raise RuntimeError(
                f"after synchronize(), the gradient of {self.module.label} can only "
                "be scaled as a whole; to clip its values, give its optimizer a clip_gradient"
            )
        self._withheld.scale *= second

    def push(self) -> None:
        """Steps the table with what `withhold` has taken."""
        assert self._withheld
        self._send_settings()
        self._withheld.push()
        self._withheld = None

    def discard(self) -> None:
        if self.is_stepper:
            self.module.take_gradient()
        self._withheld = self._stand_in = None

    def rates(self) -> tuple[float, float]:
        """The group's rate when the optimizer was made, and now."""
        return self._first_lr, float(self._group["lr"])

    def settings(self) -> optim.Optimizer:
        label, group = self.module.label, self._group
        own: Any = self.module.optimizer
        if own is None:
            return server_settings(self._optimizer, group, f"give {label} an optimizer=")
        # The table's own rate stands for the highest that the group has had, or is to have.
        lr = float(group["lr"])
        planned = (float(group.get(name, 0)) for name in ("initial_lr", "max_lr"))
        peak = max(self.highest_lr, lr, *planned)
        scaled: optim.Optimizer = dataclasses.replace(own, lr=own.lr * (lr / peak if peak else 1))
        return scaled

    @property
    def _group(self) -> Group:
        return self._optimizer.param_groups[self._listed_in or 0]

    def _send_settings(self) -> None:
        self.highest_lr = max(self.highest_lr, float(self._group["lr"]))
        if (settings := self.settings()) != self._settings:
            self.collectives.kv.set_optimizer(settings, keys=list(self.module.tables))
            self._settings = settings

    def _send_renormed_rows(self) -> None:
        renormed, self.module.renormed = self.module.renormed, []
        for name, each in renormed:
            key_state.assign_rows(self.collectives.kv, name, each.ids, each.rows)


def table_steps(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    collectives: Collectives,
    sender: Sender,
) -> list[TableStep]:
    """A `TableStep` for each of the model's table modules, except frozen copies."""
    modules = [
        module
        for module in model.modules()
        if isinstance(module, TableModule) and (module.kv or module.touched_rows.requires_grad)
    ]
    names = collections.Counter(name for module in modules for name in module.tables)
    for module in modules:
        name = max(module.tables, key=names.__getitem__)
        if module.kv is None:
            raise ValueError(
                f"this module holds a copy of table {name!r}, which cannot be trained; freeze it, "
                "or load its state_dict into a new table"
            )
        if module.kv is not collectives.kv:
            raise ValueError(f"table {name!r} is in another store than the optimizer's")
        if names[name] > 1:
            raise ValueError(f"two modules have table {name!r}; to share it, use one module twice")
    return [TableStep(module, optimizer, collectives, sender) for module in modules]


def _group_of(parameter: torch.nn.Parameter, groups: Sequence[Group]) -> int | None:
    lists = (any(parameter is each for each in group["params"]) for group in groups)
    return next((index for index, listed in enumerate(lists) if listed), None)


def _add_to_group(parameter: torch.nn.Parameter, group: Group) -> None:
    group["params"].append(parameter)
    group.get("param_names", []).append("touched_rows")


def _remove_from_group(parameter: torch.nn.Parameter, group: Group) -> None:
    kept = [each is not parameter for each in group["params"]]
    for name in {"params", "param_names"} & group.keys():
        group[name] = list(itertools.compress(group[name], kept))
