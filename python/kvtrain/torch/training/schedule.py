"""Keeps a learning-rate scheduler in step with a run's progress."""

import warnings
from collections import Counter
from typing import Any, Literal

import torch
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau


class Schedule:
    """Counts the scheduler's steps, so that work that is done twice advances it once."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        scheduler: LRScheduler | None,
        interval: Literal["epoch", "step"],
    ) -> None:
        intervals = ["epoch"] if isinstance(scheduler, ReduceLROnPlateau) else ["epoch", "step"]
        if interval not in intervals:
            raise ValueError(f"scheduler_interval must be in {intervals}, not {interval!r}")
        if scheduler is None and interval != "epoch":
            raise ValueError("scheduler_interval needs a scheduler")
        if scheduler and scheduler.optimizer.param_groups is not optimizer.param_groups:
            raise ValueError("scheduler is that of another optimizer")
        self.name = type(scheduler).__name__ if scheduler else "constant"
        self.settings = {"the scheduler": self.name, "scheduler_interval": interval}
        # A scheduler that has been stepped no longer shows what the script chose.
        if scheduler is None or scheduler.last_epoch <= 0:
            self.settings |= _first_settings(optimizer, scheduler)
        # The epochs without a gain after which the scheduler lowers the rate, which may bring one.
        self.epochs_to_react = (
            scheduler.patience + 1 if isinstance(scheduler, ReduceLROnPlateau) else 0
        )
        # Whether the scheduler watches a figure for a "min" or a "max", if it watches one.
        self.plateau_mode = scheduler.mode if isinstance(scheduler, ReduceLROnPlateau) else None
        # The rate of the latest step.
        self.last_lr = 0.0
        self._optimizer = optimizer
        self._scheduler = scheduler
        self._interval = interval
        self._taken = 0

    def planned_epochs(self, steps_per_epoch: int) -> int | None:
        """The whole epochs in the scheduler's own length, if it has one. 0 steps are unknown."""
        length: int | None = getattr(self._scheduler, "total_steps", None)
        length = length or getattr(self._scheduler, "T_max", None)
        if length is None or (self._interval == "step" and steps_per_epoch == 0):
            return None
        return max(1, int(length) // (steps_per_epoch if self._interval == "step" else 1))

    def note_step(self) -> None:
        self.last_lr = float(self._optimizer.param_groups[0]["lr"])

    def stand_at(self, epochs: int, steps: int) -> None:
        """Declares that the scheduler is that far already."""
        self._taken = epochs if self._interval == "epoch" else steps

    def advance_to(self, epochs: int, steps: int, figure: float | None = None) -> None:
        """Steps the scheduler up to that point of the run. `figure` is for one that watches it."""
        # A stream may outlast a OneCycleLR, which would raise.
        steps = min(steps, getattr(self._scheduler, "total_steps", steps))
        while self._scheduler and self._taken < (epochs if self._interval == "epoch" else steps):
            self._taken += 1
            if not isinstance(self._scheduler, ReduceLROnPlateau):
                self._scheduler.step()
            elif figure is not None:
                self._scheduler.step(figure)

    def replay_to(self, epochs: int, steps: int) -> None:
        """Steps the script's own scheduler that far, where restoring would undo its settings."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            self.advance_to(epochs, steps)

    def state(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "taken": self._taken,
            "last_lr": self.last_lr,
            "scheduler": self._scheduler.state_dict() if self._scheduler else None,
            "groups": [
                {name: group[name] for name in ("lr", "momentum", "betas") if name in group}
                for group in self._optimizer.param_groups
            ],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Without a scheduler, the rates stay those that the script has set."""
        if state["name"] != self.name:
            raise ValueError(f"the run's schedule is {state['name']}, not {self.name}")
        self._taken, self.last_lr = state["taken"], state["last_lr"]
        if self._scheduler:
            self._scheduler.load_state_dict(state["scheduler"])
            for group, settings in zip(self._optimizer.param_groups, state["groups"], strict=True):
                group.update(settings)


def _first_settings(
    optimizer: torch.optim.Optimizer, scheduler: LRScheduler | None
) -> dict[str, str]:
    """The settings that the script chose, under names for people."""
    groups = enumerate(optimizer.param_groups)
    rates = {f"lr of group {index}": str(float(group["lr"])) for index, group in groups}
    return rates | {
        f"the scheduler's {name}": str(value)
        for name, value in (scheduler.state_dict() if scheduler else {}).items()
        if isinstance(value, int | float | str | Counter) and not name.startswith("_")
    }
