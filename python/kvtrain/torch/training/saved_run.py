"""What `Trainer` keeps in a worker's part of a checkpoint."""

import json
from pathlib import Path
from typing import Any

import torch

from kvtrain import _core
from kvtrain.checkpoints import CheckpointHooks
from kvtrain.torch import packing
from kvtrain.torch.names import plain_name
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.training import random_state
from kvtrain.torch.training.schedule import Schedule

MONITOR_SETTING = "the monitored figure"
_KEY = "trainer"


def extra_of(
    record: str, held_out: int, optimizer: DistributedOptimizer, schedule: Schedule
) -> dict[str, Any]:
    """The extra to save, with the loop's `record` in it."""
    loop, model = json.loads(record), optimizer.model
    run = {
        "position": loop["position"],
        "identity": loop["fixed"],
        "settings": loop["adjustable"],
        "length": [loop["epochs"], loop["patience"]],
        "patience_steps": loop["patience_steps"],
        "held_out": held_out,
        "rank": optimizer.kv.rank,
        "state": packing.to_text({"schedule": schedule.state(), "random": random_state.state()}),
    }
    return {
        _KEY: run,
        "model_metadata": {"model": type(model).__name__},
        "exported_names": _exported_names(model, optimizer._state._prefix),
    }


class SavedRun:
    """Reads what `extra_of` has made. The defaults are for the checkpoints of release 0.1."""

    def __init__(self, extra: Any) -> None:
        if not self.is_in(extra):
            raise ValueError("the checkpoint is not a Trainer's; start from it with init_from=")
        self._run = run = extra[_KEY]
        self._settings = {MONITOR_SETTING: "min loss"} | run.get("settings", {})
        self.position: dict[str, Any] = run["position"]
        self.held_out: int = run.get("held_out", 0)
        self.length = _core.RunLength(*run.get("length", [1, 0]))
        self.length.patience_steps = run.get("patience_steps", self.length.patience_steps)

    @staticmethod
    def is_in(extra: Any) -> bool:
        return isinstance(extra, dict) and _KEY in extra

    @classmethod
    def newest_in(cls, checkpoints: Path) -> "SavedRun | None":
        """Reads it without a load."""
        text = _core.read_extra(checkpoints)
        return None if text is None else cls(CheckpointHooks().unpack(text, refresh=False))

    def record(self) -> str:
        """For the loop."""
        return json.dumps(
            {
                "position": self.position,
                "fixed": {"shuffle": True} | self._run["identity"],
                "adjustable": self._settings,
                "epochs": self.length.epochs,
            }
        )

    def restore(self, rank: int, schedule: Schedule) -> bool:
        """Restores the random generators, and the schedule unless the script has changed it.

        Returns whether the schedule was restored.
        """
        state = packing.from_text(self._run["state"])
        # A rank that the saved run did not have is given another rank's extra.
        if self._run["rank"] == rank:
            random_state.restore(state["random"])
        if any(self._settings.get(name, now) != now for name, now in schedule.settings.items()):
            return False
        schedule.restore(state["schedule"])
        return True


def _exported_names(model: torch.nn.Module, prefix: str) -> dict[str, list[str]]:
    """The `state_dict` names of each tensor whose key has a prefix, or that is tied to another."""
    names: dict[Any, list[str]] = {}
    for listing in (model.named_parameters, model.named_buffers):
        for name, tensor in listing(remove_duplicate=False):
            names.setdefault(tensor, []).append(plain_name(name))
    return {prefix + each[0]: each for each in names.values() if prefix or len(each) > 1}
