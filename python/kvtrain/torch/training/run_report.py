"""A run's account in its job folder, which the lowest rank that is present keeps."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import torch

from kvtrain import _core
from kvtrain.torch.optimizer import DistributedOptimizer


class RunReport:
    def __init__(
        self, optimizer: DistributedOptimizer, examples: int, settings: dict[str, Any]
    ) -> None:
        """`settings` has the run's `epochs`, `batch_size`, `seed` and `schedule`."""
        kv, inner = optimizer.kv, optimizer.optimizer
        self.model_name = type(optimizer.model).__name__
        numbers = {
            name: value
            for name, value in inner.defaults.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        self._settings = {
            "model": self.model_name,
            **{name: settings[name] for name in ("epochs", "batch_size", "seed")},
            "optimizer": {"name": type(inner).__name__, **numbers},
            "schedule": settings["schedule"],
            "store": kv.type,
            "compression": optimizer.compression,
            "workers": kv.num_workers,
            "device": str(next(optimizer.model.parameters()).device),
            "threads": torch.get_num_threads(),
        }
        workers = f"{kv.num_workers} worker{'s' if kv.num_workers > 1 else ''}"
        self._headline = (
            f"training {self.model_name} on {examples} examples: {workers}, {kv.type}, "
            f"{type(inner).__name__}, compression {optimizer.compression}"
        )
        self._kv = kv
        self._present = [1] * kv.num_workers
        # While this worker leads.
        self.reporter: _core.Reporter | None = None

    def follow(self, plan: _core.Plan, folder: Path) -> None:
        """Takes the report over, or gives it up, and tells who has come or gone."""
        before, self._present = self._present, plan.present
        step = plan.position.step
        if plan.leader != self._kv.rank:
            self.reporter = None
            return
        if self.reporter is None:
            sys.stdout.flush()
            self.reporter = _core.Reporter(
                self._kv._native,
                folder,
                self._headline + (f"\ngoing on at step {step}" if step else ""),
                self._settings["epochs"],
                json.dumps(self._settings),
                {"model": self.model_name},
                plan.position,
            )
        for rank, (was, now) in enumerate(zip(before, self._present, strict=True)):
            if was != now:
                news = "is back" if now else "is away, and the others take on its data"
                self.say(f"step {step}: worker {rank} {news}")

    def say(self, line: str) -> None:
        if self.reporter:
            sys.stdout.flush()
            self.reporter.say(line)
