"""What `Trainer` keeps in a worker's extra."""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kvtrain import _core
from kvtrain.checkpoints import Followers
from kvtrain.torch import packing
from kvtrain.torch.training.schedule import Schedule

VALID_SIZE = "the length of valid_set"


def record_of(rank: int, position: _core.Position, schedule: Schedule) -> dict[str, Any]:
    """The part of a `SavedRun` that changes as the run goes."""
    return {
        "position": json.loads(position.to_json()),
        "rank": rank,
        "state": packing.to_text({"schedule": schedule.state(), "random": _random_state()}),
    }


class SavedRun:
    KEY = "trainer"

    def __init__(self, extra: Any) -> None:
        if not self.is_in(extra):
            raise ValueError("the checkpoint is not a Trainer's; start from it with init_from=")
        self._run = extra[self.KEY]
        # The first checkpoints lack these, and their runs had one epoch unless told otherwise.
        self.held_out: int = self._run.get("held_out", 0)
        self.length = _core.RunLength(*self._run.get("length", [1, 0]))

    @classmethod
    def is_in(cls, extra: Any) -> bool:
        return isinstance(extra, dict) and cls.KEY in extra

    @classmethod
    def newest_in(cls, folder: Path) -> "SavedRun | None":
        """Reads it without a load."""
        text = _core.read_extra(folder)
        return None if text is None else cls(Followers().unpack(text, refresh=False))

    def check_identity(self, identity: dict[str, int]) -> None:
        saved = {"shuffle": True} | self._run["identity"]
        for name, value in identity.items():
            if saved[name] != value:
                raise ValueError(
                    f"{name} was {saved[name]} at the checkpoint, and is {value} now; "
                    "to train on with other data, use init_from= and a new job_dir"
                )

    def changes(self, settings: dict[str, str]) -> list[str]:
        saved = self._run.get("settings", {})
        return [
            f"{name} was {saved[name]} and is now {value}"
            for name, value in settings.items()
            if saved.get(name, value) != value
        ]

    def position(self, workers: int) -> dict[str, Any]:
        """For another number of workers, the epoch goes on at its first batch that is not done."""
        position: dict[str, Any] = self._run["position"]
        done = position["batches"]
        if len(done) == workers:
            return position
        first_open = min(share + count * len(done) for share, count in enumerate(done))
        return position | {
            "batches": [len(range(share, first_open, workers)) for share in range(workers)],
            "losses": [sum(position["losses"])] + [0.0] * (workers - 1),
        }

    @property
    def schedule_state(self) -> dict[str, Any]:
        state: dict[str, Any] = packing.from_text(self._run["state"])["schedule"]
        return state

    def restore_random_state(self, rank: int) -> None:
        if self._run["rank"] == rank:
            _set_random_state(packing.from_text(self._run["state"])["random"])


def _random_state() -> dict[str, Any]:
    kind, key, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(key).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def _set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])
