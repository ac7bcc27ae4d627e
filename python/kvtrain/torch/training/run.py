"""One worker's part in `Trainer.fit`: it does what each roll call decides."""

import json
import logging
import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from kvtrain import _core
from kvtrain.errors import CheckpointError, Error, JobError, SaveAbortedError
from kvtrain.torch.export import export
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.training.batches import Shares, count_examples, cut, load
from kvtrain.torch.training.run_report import RunReport
from kvtrain.torch.training.saved_run import SavedRun
from kvtrain.torch.training.schedule import Schedule
from kvtrain.torch.training.validation import LossFunction, declare_totals, evaluate

_MOST_SAVE_ATTEMPTS = 3


@dataclass(frozen=True)
class RunOptions:
    seed: int
    overwrite: bool
    resume: bool
    init_from: Path | None
    checkpoint_every: int
    keep: int


@dataclass(frozen=True)
class Work:
    train_set: Dataset[Any]
    valid_set: Dataset[Any] | None
    epochs: int
    batch_size: int
    loader_options: dict[str, Any]


class Run:
    def __init__(
        self,
        optimizer: DistributedOptimizer,
        loss_fn: LossFunction,
        schedule: Schedule,
        job_dir: Path,
        options: RunOptions,
        work: Work,
    ) -> None:
        self.job_dir = job_dir
        self._optimizer = optimizer
        self._model = optimizer.model
        self._kv = optimizer.kv
        self._collectives = optimizer._collectives
        self._loss_fn = loss_fn
        self._schedule = schedule
        self._options = options
        self._work = work
        self._device = next(self._model.parameters()).device
        self._size = count_examples(work.train_set, "train_set")
        self._valid_size = (
            0 if work.valid_set is None else count_examples(work.valid_set, "valid_set")
        )
        self._shares = Shares(
            work.train_set,
            work.batch_size,
            options.seed,
            self._kv.num_workers,
            self._device,
            work.loader_options,
        )
        self._identity = {
            "the length of train_set": self._size,
            "batch_size": work.batch_size,
            "seed": options.seed,
        }
        settings = {"epochs": work.epochs, "schedule": schedule.name, **self._identity}
        self._report = RunReport(optimizer, self._size, settings)
        self._save_attempts = 0
        self._summary = b""

    def carry_out(self, wants_to_stop: Callable[[], bool]) -> dict[str, Any] | None:
        """Returns the summary, or None if the run was saved and stopped."""
        self._roll = self._enter()
        tasks = {
            _core.Task.begin: self._begin,
            _core.Task.train: self._train,
            _core.Task.save: self._save,
            _core.Task.review: self._review,
        }
        plan = self._hold(False, wants_to_stop())
        while plan.task in tasks:
            if plan.task != _core.Task.begin:
                self._report.follow(plan, self.job_dir)
            finished = tasks[plan.task](plan)
            try:
                plan = self._hold(finished, wants_to_stop())
            except Error:
                # A worker that heard sooner that the run has stopped may have ended the job.
                if finished and plan.task == _core.Task.save and plan.stopping:
                    return None
                raise
        if plan.task == _core.Task.stopped:
            return None
        summary: dict[str, Any] = json.loads(
            self._summary or (self.job_dir / "summary.json").read_bytes()
        )
        return summary

    @property
    def _checkpoints(self) -> Path:
        return self.job_dir / "checkpoints"

    def _enter(self) -> _core.RollCall:
        """Declares every key, since rank 0 may be lost later, and loads what is to be loaded."""
        kv, options = self._kv, self._options
        self._collectives.declare_bytes()
        self._collectives.declare("vote", (1,))
        declare_totals(self._collectives)
        self._check_agreement()
        self._schedule.stand_at(0, 0)
        position = None
        if not kv._outside:
            self._adopt_folder(next(filter(None, self._collectives.gather_bytes(self._folder()))))
            found = options.resume and _core.holds_checkpoints(self._checkpoints)
            if self._collectives.sum("vote", [found]).any():
                position = self._resume()
            elif options.init_from is not None:
                self._start_from(options.init_from)
        return _core.RollCall(
            kv._native,
            self._shares.counts,
            self._work.epochs,
            options.checkpoint_every,
            json.dumps(position) if position else "",
            kv._outside,
        )

    def _folder(self) -> bytes:
        return os.fsencode(self.job_dir.absolute())

    def _adopt_folder(self, leaders: bytes) -> None:
        if leaders != self._folder():
            self.job_dir = Path(os.fsdecode(leaders))

    def _check_agreement(self) -> None:
        """Workers with different plans would train on some examples twice, and on others never."""
        own = self._identity | {
            "the length of valid_set": self._valid_size,
            "epochs": self._work.epochs,
            "checkpoint_every": self._options.checkpoint_every,
        }
        if self._kv._outside:
            plans = self._kv.pull(
                self._collectives.declare("plan", (self._kv.num_workers, len(own)))
            )
        else:
            plans = self._collectives.gather("plan", list(own.values()))
        known = [(rank, plan) for rank, plan in enumerate(plans) if plan.any()]
        known.append((self._kv.rank, np.array(list(own.values()))))
        first, agreed = known[0]
        for rank, plan in known:
            for (item,) in np.argwhere(plan != agreed):
                raise ValueError(
                    f"{list(own)[item]} is {agreed[item]:.0f} on worker {first} "
                    f"and {plan[item]:.0f} on worker {rank}"
                )

    def _resume(self) -> dict[str, Any]:
        saved = SavedRun(self._kv.load(self._checkpoints))
        saved.check_identity(self._identity)
        saved.restore(self._kv.rank, self._schedule)
        position = saved.position(self._kv.num_workers)
        epoch = position["epoch"]
        self._schedule.stand_at(epoch, self._shares.steps(epoch, sum(position["batches"])))
        return position

    def _start_from(self, folder: Path) -> None:
        is_job_dir = _core.holds_checkpoints(folder / "checkpoints")
        peaks = [(table, table.highest_lr) for table in self._optimizer._tables]
        self._kv.load(folder / "checkpoints" if is_job_dir else folder, strict=False)
        for table, peak in peaks:
            table.highest_lr = peak
        self._kv.drop_residuals()
        self._optimizer.join(admits=False)

    def _hold(self, finished: bool, asks_to_stop: bool) -> _core.Plan:
        plan = self._roll.hold(finished, asks_to_stop)
        self._kv._outside = False
        was_new = self._optimizer._state.is_new
        given = self._optimizer._state.welcome(lambda: (self._folder(), self._schedule.state()))
        if given is not None:
            self._adopt_folder(given[0])
            self._schedule.restore(given[1])
        elif was_new:
            self._recover_alone(plan)
        return plan

    def _recover_alone(self, plan: _core.Plan) -> None:
        """For when the servers have outlived every worker."""
        position = plan.position
        if self._optimizer.update_on == "worker" and plan.task != _core.Task.begin:
            raise JobError(
                'with update_on="worker" the model lives on the workers, and all were lost; '
                "go on from the last checkpoint with resume=True"
            )
        if position.step > 0 and (extra := self._kv.resume(self._checkpoints)) is not None:
            SavedRun(extra).restore(self._kv.rank, self._schedule)
        steps = self._shares.steps(position.epoch, plan.batches_after(0))
        self._schedule.advance_to(position.epoch, steps)

    def _begin(self, plan: _core.Plan) -> bool:
        folder, options = self.job_dir, self._options
        leads = plan.leader == self._kv.rank
        in_use = (folder / "summary.json").exists() if options.resume else _core.holds_run(folder)
        if self._collectives.sum("vote", [leads and in_use and not options.overwrite]).any():
            can_resume = _core.holds_checkpoints(self._checkpoints)
            raise ValueError(
                f"{folder} holds another run; choose a new job_dir, or pass "
                f"{'resume=True or ' if can_resume else ''}overwrite=True"
            )
        if leads:
            (_core.remove_run if options.overwrite else _core.set_aside_results)(folder)
        return True

    def _train(self, plan: _core.Plan) -> bool:
        position, optimizer = plan.position, self._optimizer
        share, first, count = plan.stint_of(self._kv.rank)
        self._model.train()
        # A worker that has no batch for a step still takes it, so schedulers stay together.
        for taken in range(plan.steps):
            step = position.step + taken + 1
            self._schedule.note_step()
            optimizer.zero_grad()
            size, loss = 0, 0.0
            if taken < count:
                inputs, target, size = self._shares.batch(position.epoch, share, first + taken)
                loss = self._backward(inputs, target, step)
            optimizer.step(weight=size)
            self._roll.count(size, size * loss)
            batches = plan.batches_after(taken + 1)
            self._schedule.advance_to(position.epoch, self._shares.steps(position.epoch, batches))
            if reporter := self._report.reporter:
                done = position.epoch * self._size + min(
                    batches * self._work.batch_size, self._size
                )
                reporter.on_step(
                    position.epoch + 1, step, done, self._work.epochs * self._size, loss
                )
        return True

    def _backward(self, inputs: list[Any], target: Any, step: int) -> float:
        loss = self._loss_fn(self._model(*inputs), target)
        if not math.isfinite(number := loss.item()):
            cause = f"the loss is not finite at step {step}; try a lower learning rate"
            self._kv.abort(cause)
            raise JobError(cause)
        loss.backward()
        return number

    def _save(self, plan: _core.Plan) -> bool:
        """A run goes on without a checkpoint that it cannot save, unless it was to stop there."""
        step = plan.position.step
        extra = SavedRun.extra(
            self._report.model_name,
            self._kv.rank,
            self._identity,
            plan.position.to_json(),
            self._schedule,
        )
        try:
            self._kv.save(self._checkpoints, extra, self._options.keep)
        except (CheckpointError, ValueError) as error:
            self._save_attempts += 1
            if isinstance(error, SaveAbortedError) and self._save_attempts < _MOST_SAVE_ATTEMPTS:
                return False
            if plan.stopping:
                raise
            if self._report.reporter:
                logging.getLogger("kvtrain").warning(
                    "kvtrain: warning: the checkpoint of step %d was not saved: %s", step, error
                )
        self._save_attempts = 0
        if plan.stopping:
            self._report.say(
                f"stopped at step {step}, with a checkpoint in {self._checkpoints}; "
                "to go on, pass resume=True"
            )
        return True

    def _review(self, plan: _core.Plan) -> bool:
        position = plan.position
        self._shares.close()
        self._optimizer.join(admits=False)
        report = _core.EpochReport()
        report.epoch, report.step = position.epoch + 1, position.step
        report.lr = self._schedule.last_lr
        report.train_loss = position.mean_loss()
        report.train_examples, report.train_seconds = position.examples, position.seconds
        if self._work.valid_set is not None:
            report.valid = self._validate(self._work.valid_set, plan.present)
            if report.valid.examples != self._valid_size:
                return False
        loss = report.valid.loss if report.valid else report.train_loss
        self._schedule.advance_to(report.epoch, self._shares.steps(report.epoch, 0), loss)
        reporter = self._report.reporter
        if reporter:
            sys.stdout.flush()
            reporter.on_epoch(report)
        if report.epoch == self._work.epochs:
            traffic, text = self._roll.sum_traffic(), b""
            if reporter:
                reporter.finish(export(self._model), traffic)
                text = (self.job_dir / "summary.json").read_bytes()
            self._summary = self._collectives.gather_bytes(text)[plan.leader]
        return True

    def _validate(self, dataset: Dataset[Any], present: list[int]) -> _core.Evaluation:
        self._model.eval()
        everyones = cut(torch.arange(self._valid_size), self._work.batch_size)
        own = everyones[sum(present[: self._kv.rank]) :: sum(present)]
        batches = load(dataset, own, self._device, self._work.loader_options)
        return evaluate(self._model, self._loss_fn, batches, self._collectives)
