"""A training loop that writes the same job folder as `kvtrain train`."""

import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.data import Dataset

from kvtrain import _core
from kvtrain.arguments import whole_number
from kvtrain.errors import JobError
from kvtrain.start import create
from kvtrain.store import KVStore
from kvtrain.torch.batches import count_examples, cut, deal, load
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.export import check_exportable, export
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.validation import LossFunction, evaluate


class Trainer:
    """Trains a model on all workers, each of which runs the same script on the same datasets.

    Args:
        model: Called with all but the last element of an example; batches go to its device.
        optimizer: A torch optimizer, or a `DistributedOptimizer`.
        loss_fn: Gives a batch's mean loss, from the model's output and the last element.
        kv: By default the optimizer's, or `kvtrain.create()`.
        job_dir: By default KVTRAIN_JOB_DIR, or a new folder under `runs/`.
        scheduler: A learning-rate scheduler of the optimizer.
        scheduler_interval: Whether it is stepped after each "epoch" or each "step".
        seed: Of the order of the examples.
        overwrite: Replaces the results of an earlier run in `job_dir`.
        optimizer_options: For the `DistributedOptimizer`, such as `compression`.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_fn: LossFunction,
        kv: KVStore | None = None,
        job_dir: str | os.PathLike[str] | None = None,
        *,
        scheduler: LRScheduler | None = None,
        scheduler_interval: Literal["epoch", "step"] = "epoch",
        seed: int = 0,
        overwrite: bool = False,
        **optimizer_options: Any,
    ) -> None:
        intervals = ["epoch"] if isinstance(scheduler, ReduceLROnPlateau) else ["epoch", "step"]
        if scheduler_interval not in intervals:
            raise ValueError(
                f"scheduler_interval must be in {intervals}, not {scheduler_interval!r}"
            )
        if getattr(loss_fn, "reduction", "mean") not in ("mean", "batchmean"):
            raise ValueError('loss_fn must give the mean of a batch: use reduction="mean"')
        self._seed = whole_number("seed", seed, most=2**53)
        if not isinstance(optimizer, DistributedOptimizer):
            optimizer = DistributedOptimizer(optimizer, model, kv or create(), **optimizer_options)
        elif optimizer_options or kv not in (None, optimizer.kv):
            raise ValueError("a DistributedOptimizer already has its store and its options")
        check_exportable(model)
        self.model = model
        self.optimizer = optimizer
        self.kv = optimizer.kv
        self.job_dir = Path(job_dir or os.environ.get("KVTRAIN_JOB_DIR") or _new_folder())
        self._loss_fn = loss_fn
        self._scheduler = scheduler
        self._scheduler_interval = scheduler_interval
        self._overwrite = overwrite
        self._collectives = Collectives(self.kv)

    def fit(
        self,
        train_set: Dataset[Any],
        valid_set: Dataset[Any] | None = None,
        epochs: int = 1,
        batch_size: int = 64,
        **loader_options: Any,
    ) -> dict[str, Any]:
        """Trains, writes the job folder, and returns the contents of its `summary.json`.

        `batch_size` is for each worker. `loader_options`, such as `collate_fn` and `num_workers`,
        are for the `DataLoader`s.
        """
        plan = {
            "the length of train_set": count_examples(train_set, "train_set"),
            "the length of valid_set": 0
            if valid_set is None
            else count_examples(valid_set, "valid_set"),
            "epochs": whole_number("epochs", epochs, least=1),
            "batch_size": whole_number("batch_size", batch_size, least=1),
            "seed": self._seed,
        }
        self._check_agreement(plan)
        reporter = self._open_report(plan["the length of train_set"], int(epochs), int(batch_size))
        report = _core.EpochReport()
        for _ in range(epochs):
            self._train_epoch(train_set, epochs, batch_size, loader_options, report, reporter)
            if valid_set is not None:
                report.valid = self._validate(valid_set, batch_size, loader_options)
            if isinstance(self._scheduler, ReduceLROnPlateau):
                self._scheduler.step(report.valid.loss if report.valid else report.train_loss)
            elif self._scheduler and self._scheduler_interval == "epoch":
                self._scheduler.step()
            if reporter:
                sys.stdout.flush()
                reporter.on_epoch(report)
        return self._finish(reporter)

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters()).device

    def _check_agreement(self, plan: dict[str, int]) -> None:
        """Workers with different plans would train on some examples twice, and on others never."""
        plans = self._collectives.gather("plan", list(plan.values()))
        for rank, item in np.argwhere(plans != plans[0]):
            raise ValueError(
                f"{list(plan)[item]} is {plans[0, item]:.0f} on worker 0 "
                f"and {plans[rank, item]:.0f} on worker {rank}"
            )

    def _open_report(self, examples: int, epochs: int, batch_size: int) -> _core.Reporter | None:
        kv, inner = self.kv, self.optimizer.optimizer
        used = kv.rank == 0 and not self._overwrite and _core.holds_results(self.job_dir)
        if self._collectives.sum("used", [used]).any():
            raise ValueError(
                f"{self.job_dir} holds another run; choose a new job_dir, or pass overwrite=True"
            )
        if kv.rank != 0:
            return None
        model, optimizer = type(self.model).__name__, type(inner).__name__
        numbers = {
            name: value
            for name, value in inner.defaults.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        settings = {
            "model": model,
            "epochs": epochs,
            "batch_size": batch_size,
            "seed": self._seed,
            "optimizer": {"name": optimizer, **numbers},
            "schedule": type(self._scheduler).__name__ if self._scheduler else "constant",
            "store": kv.type,
            "compression": self.optimizer.compression,
            "workers": kv.num_workers,
            "device": str(self._device),
            "threads": torch.get_num_threads(),
        }
        workers = f"{kv.num_workers} worker{'s' if kv.num_workers > 1 else ''}"
        headline = (
            f"training {model} on {examples} examples: {workers}, {kv.type}, {optimizer}, "
            f"compression {self.optimizer.compression}"
        )
        sys.stdout.flush()
        return _core.Reporter(
            kv._native, self.job_dir, headline, epochs, json.dumps(settings), {"model": model}
        )

    def _train_epoch(
        self,
        dataset: Dataset[Any],
        epochs: int,
        batch_size: int,
        loader_options: dict[str, Any],
        report: _core.EpochReport,
        reporter: _core.Reporter | None,
    ) -> None:
        """Takes `report` from the last epoch's to this one's."""
        start = time.perf_counter()
        size, workers = count_examples(dataset, "train_set"), self.kv.num_workers
        order = np.random.default_rng([self._seed, report.epoch]).permutation(size)
        everyones = cut(torch.from_numpy(order), batch_size)
        batches = load(dataset, deal(everyones, self.kv), self._device, loader_options)
        report.epoch += 1
        examples, total_loss = 0, 0.0
        self.model.train()
        # A worker that the last step has no batch for still takes it, so schedulers stay together.
        for dealt in range(workers, len(everyones) + workers, workers):
            report.step += 1
            report.lr = float(self.optimizer.param_groups[0]["lr"])
            self.optimizer.zero_grad()
            inputs, target, count = next(batches, ([], None, 0))
            loss = self._backward(inputs, target, report.step) if count else 0.0
            self.optimizer.step(weight=count)
            if self._scheduler and self._scheduler_interval == "step":
                self._scheduler.step()
            examples += count
            total_loss += count * loss
            if reporter:
                done = report.train_examples + min(dealt * batch_size, size)
                reporter.on_step(report.epoch, report.step, done, epochs * size, loss)
        self.optimizer.join()

        all_examples, all_loss = self._collectives.sum("train", [examples, total_loss])
        report.train_loss = all_loss / all_examples
        report.train_examples += int(all_examples)
        report.train_seconds += time.perf_counter() - start

    def _backward(self, inputs: list[Any], target: Any, step: int) -> float:
        loss = self._loss_fn(self.model(*inputs), target)
        if not math.isfinite(number := loss.item()):
            cause = f"the loss is not finite at step {step}; try a lower learning rate"
            self.kv.abort(cause)
            raise JobError(cause)
        loss.backward()
        return number

    def _validate(
        self, dataset: Dataset[Any], batch_size: int, loader_options: dict[str, Any]
    ) -> _core.Evaluation:
        self.model.eval()
        dealt = deal(cut(torch.arange(count_examples(dataset, "valid_set")), batch_size), self.kv)
        batches = load(dataset, dealt, self._device, loader_options)
        return evaluate(self.model, self._loss_fn, batches, self._collectives)

    def _finish(self, reporter: _core.Reporter | None) -> dict[str, Any]:
        own = self.kv.stats()
        totals = self._collectives.sum("traffic", list(own.values()))
        text = b""
        if reporter:
            reporter.finish(export(self.model), dict(zip(own, map(int, totals), strict=True)))
            text = (self.job_dir / "summary.json").read_bytes()
        summary: dict[str, Any] = json.loads(self._collectives.gather_bytes(text)[0])
        return summary


def _new_folder() -> str:
    return f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
