"""One worker's part in saving a run, and in loading one."""

import json
from pathlib import Path
from typing import Any

import torch

from kvtrain import _core
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.training.saved_run import VALID_SIZE, SavedRun, record_of
from kvtrain.torch.training.schedule import Schedule
from kvtrain.torch.training.work import Work


class RunCheckpoints:
    """All workers that are present make the same calls."""

    def __init__(
        self,
        optimizer: DistributedOptimizer,
        schedule: Schedule,
        work: Work,
        settings: dict[str, str],
    ) -> None:
        """`settings` are the optimizer's, of which a later run is told if it has others."""
        self._optimizer = optimizer
        self._kv = optimizer.kv
        self._schedule = schedule
        self._work = work
        self._training_settings = settings | schedule.settings
        self._settings = self._training_settings | {
            VALID_SIZE: str(work.valid_size),
            "epochs": "not given" if work.length.patience else str(work.length.epochs),
        }

    def save(self, folder: Path, position: _core.Position, keep: int) -> None:
        work, model = self._work, self._optimizer.model
        record = record_of(self._kv.rank, position, self._schedule) | {
            "identity": work.identity,
            "settings": self._settings,
            "held_out": work.held_out,
            "length": [work.length.epochs, work.length.patience],
        }
        extra = {
            SavedRun.KEY: record,
            "model_metadata": {"model": type(model).__name__},
            "exported_names": _exported_names(model, self._optimizer._state._prefix),
        }
        self._kv.save(folder, extra, keep)

    def resume(self, folder: Path, roll: _core.ProgressTracker) -> list[str]:
        """Returns the settings that have changed."""
        saved = SavedRun(self._kv.load(folder))
        saved.check_identity(self._work.identity)
        position = saved.position(self._kv.num_workers)
        same_validation = not saved.changes({VALID_SIZE: self._settings[VALID_SIZE]})
        roll.resume_at(folder, json.dumps(position), same_validation)

        epoch = position["epoch"]
        steps = self._work.shares.steps(epoch, sum(position["batches"]))
        saved.restore_random_state(self._kv.rank)
        if saved.changes(self._schedule.settings):
            self._schedule.replay_to(epoch, steps)
        else:
            self._schedule.restore(saved.schedule_state)
            self._schedule.stand_at(epoch, steps)
        return saved.changes(self._settings)

    def start_from(self, path: Path) -> list[str]:
        """Takes values and optimizer state. Returns the settings that differ from their run's."""
        peaks = [(table, table.highest_lr) for table in self._optimizer._tables]
        extra = self._kv.load(_core.checkpoint_to_start_from(path), strict=False)
        for table, peak in peaks:
            table.highest_lr = peak
        self._kv.drop_residuals()
        self._optimizer.join(admits=False)
        return SavedRun(extra).changes(self._training_settings) if SavedRun.is_in(extra) else []


def optimizer_settings(optimizer: DistributedOptimizer) -> dict[str, str]:
    """By a name for people. The scheduler's settings have the learning rates."""
    return {
        "the optimizer": type(optimizer.optimizer).__name__,
        "the store": optimizer.kv.type,
        "compression": optimizer.compression,
        "update_on": optimizer.update_on,
        **{
            f"{name} of group {index}": str(value)
            for index, group in enumerate(optimizer.param_groups)
            for name, value in group.items()
            if name != "lr" and isinstance(value, int | float | tuple)
        },
    }


def _exported_names(model: torch.nn.Module, prefix: str) -> dict[str, list[str]]:
    """The `state_dict` names of what a checkpoint has under another: with a prefix, or tied."""
    names: dict[Any, list[str]] = {}
    for listing in (model.named_parameters, model.named_buffers):
        for name, tensor in listing(remove_duplicate=False):
            names.setdefault(tensor, []).append(name)
    return {prefix + each[0]: each for each in names.values() if prefix or len(each) > 1}
