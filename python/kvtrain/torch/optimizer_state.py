"""The state of a torch optimizer that runs on the worker, for a checkpoint or another worker."""

import copy
import inspect
from typing import Any

import torch

from kvtrain.torch.server_settings import Group
from kvtrain.torch.table_entries import tables_left_out

# What torch's schedulers change.
SCHEDULED = ("lr", "momentum", "betas")
_SCHEDULERS_OWN = ("initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum")


class OptimizerState:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        # Adagrad makes its state before the first step, and not again.
        self._first = (
            copy.deepcopy(self.read()[0]) if isinstance(optimizer, torch.optim.Adagrad) else {}
        )

    def read(self) -> tuple[dict[int, Any], list[Group]]:
        """The optimizer's state, with any in its groups, but not the scheduled settings."""
        with tables_left_out():
            own = self._optimizer.state_dict()
        numbers = [
            {
                name: value
                for name, value in group.items()
                if name not in (*SCHEDULED, *_SCHEDULERS_OWN)
                and isinstance(value, int | float | torch.Tensor)
            }
            for group in own["param_groups"]
        ]
        return own["state"], numbers

    @tables_left_out()
    def write(self, state: dict[int, Any], numbers: list[Group]) -> None:
        own = self._optimizer.state_dict()["param_groups"]
        groups = [group | theirs for group, theirs in zip(own, numbers, strict=True)]
        self._optimizer.load_state_dict({"state": state, "param_groups": groups})

    def restore(self, state: dict[int, Any], numbers: list[Group]) -> None:
        """As `write`, but it keeps the constructor's arguments, which the script chooses."""
        kinds = [kind for kind in type(self._optimizer).__mro__ if kind is not object]
        settings = {name for kind in kinds for name in inspect.signature(kind).parameters}
        self.write(
            state, [{name: group[name] for name in group.keys() - settings} for group in numbers]
        )

    def forget(self) -> None:
        self.write(copy.deepcopy(self._first), [{}] * len(self._optimizer.param_groups))
