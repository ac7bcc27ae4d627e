"""What `Trainer` keeps in a worker's extra."""

import json
import random
from typing import Any

import numpy as np
import torch

from kvtrain.torch import packing
from kvtrain.torch.training.schedule import Schedule

_RUN = "trainer"


class SavedRun:
    def __init__(self, extra: Any) -> None:
        if not isinstance(extra, dict) or _RUN not in extra:
            raise ValueError("the checkpoint is not a Trainer's; start from it with init_from=")
        self._run = extra[_RUN]
        self._state = packing.from_text(self._run["state"])

    @staticmethod
    def extra(
        model: str, rank: int, identity: dict[str, int], position: str, schedule: Schedule
    ) -> dict[str, Any]:
        run = {
            "position": json.loads(position),
            "identity": identity,
            "rank": rank,
            "state": packing.to_text({"schedule": schedule.state(), "random": _random_state()}),
        }
        return {_RUN: run, "model_metadata": {"model": model}}

    def check_identity(self, identity: dict[str, int]) -> None:
        for name, value in identity.items():
            if (saved := self._run["identity"][name]) != value:
                raise ValueError(
                    f"{name} was {saved} at the checkpoint, and is {value} now; "
                    "to train on with other data, use init_from= and a new job_dir"
                )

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

    def restore(self, rank: int, schedule: Schedule) -> None:
        schedule.restore(self._state["schedule"])
        if self._run["rank"] == rank:
            _set_random_state(self._state["random"])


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
