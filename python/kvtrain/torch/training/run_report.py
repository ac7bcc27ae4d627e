"""A run's account in its job folder, which the lowest rank that is present keeps."""

import json
import logging
import math
from pathlib import Path

import torch

from kvtrain import _core
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.training.terminal import flush_output
from kvtrain.torch.training.work import Work


class RunReport:
    def __init__(self, optimizer: DistributedOptimizer, work: Work, schedule: str) -> None:
        kv, inner = optimizer.kv, optimizer.optimizer
        self._model_name = type(optimizer.model).__name__
        numbers = {
            name: value
            for name, value in inner.defaults.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        self._settings = {
            "model": self._model_name,
            **{name: work.identity[name] for name in ("batch_size", "seed")},
            "optimizer": {"name": type(inner).__name__, **numbers},
            "schedule": schedule,
            "store": kv.type,
            "compression": optimizer.compression,
            "workers": kv.num_workers,
            "device": str(next(optimizer.model.parameters()).device),
            "threads": torch.get_num_threads(),
        }
        workers = f"{kv.num_workers} worker{'s' if kv.num_workers > 1 else ''}"
        self._headline = (
            f"training {self._model_name} on {work.size} examples: {workers}, {kv.type}, "
            f"{type(inner).__name__}, compression {optimizer.compression}"
        )
        if work.held_out:
            self._headline += f"\n{work.held_out} more are held out, to choose when to stop"
        self._length = work.length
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
            flush_output()
            self.reporter = _core.Reporter(
                self._kv._native,
                folder,
                self._headline + (f"\ngoing on at step {step}" if step else ""),
                self._length,
                json.dumps(self._settings),
                {"model": self._model_name},
                plan.position,
            )
        for rank, (was, now) in enumerate(zip(before, self._present, strict=True)):
            if was != now:
                news = "is back" if now else "is away, and the others take on its data"
                self.say(f"step {step}: worker {rank} {news}")

    def say(self, line: str) -> None:
        if self.reporter:
            flush_output()
            self.reporter.say(line)


def warn(text: str) -> None:
    logging.getLogger("kvtrain").warning("kvtrain: warning: %s", text)
