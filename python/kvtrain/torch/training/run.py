"""One worker's part in `Trainer.fit`: it does what each roll call decides."""

import contextlib
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kvtrain import _core
from kvtrain.errors import CheckpointError, Error, JobError, SaveAbortedError
from kvtrain.torch.export import export
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.training.batches import cut
from kvtrain.torch.training.loader import Loader
from kvtrain.torch.training.run_checkpoints import RunCheckpoints
from kvtrain.torch.training.run_report import RunReport, warn
from kvtrain.torch.training.saved_run import VALID_SIZE, SavedRun
from kvtrain.torch.training.schedule import Schedule
from kvtrain.torch.training.terminal import flush_output
from kvtrain.torch.training.validation import LossFunction, declare_totals, evaluate
from kvtrain.torch.training.work import Request, RunOptions, Work


class Run:
    def __init__(
        self,
        optimizer: DistributedOptimizer,
        loss_fn: LossFunction,
        schedule: Schedule,
        job_dir: Path,
        options: RunOptions,
    ) -> None:
        self.job_dir = job_dir
        self._optimizer = optimizer
        self._model = optimizer.model
        self._kv = optimizer.kv
        self._collectives = optimizer._collectives
        self._loss_fn = loss_fn
        self._schedule = schedule
        self._options = options
        self._locks = contextlib.ExitStack()
        self._attempts = 0
        self._summary = b""

    def carry_out(
        self, request: Request, wants_to_stop: Callable[[], bool]
    ) -> dict[str, Any] | None:
        """Returns the summary, or None if the run was saved and stopped."""
        with self._locks:
            self._enter(request)
            if not self._follow_plans(wants_to_stop):
                return None
            summary: dict[str, Any] = json.loads(
                self._summary or (self.job_dir / "summary.json").read_bytes()
            )
            return summary

    def _follow_plans(self, wants_to_stop: Callable[[], bool]) -> bool:
        """Returns whether the run is complete. A task returns False if it has to be done again."""
        tasks = {
            _core.TrainPhase.begin: self._begin,
            _core.TrainPhase.train: self._train,
            _core.TrainPhase.save: self._save,
            _core.TrainPhase.review: self._review,
            _core.TrainPhase.export: self._export,
        }
        plan = self._hold(False, wants_to_stop())
        while plan.task in tasks:
            if plan.task != _core.TrainPhase.begin:
                self._report.follow(plan, self.job_dir)
            try:
                finished = tasks[plan.task](plan)
            except SaveAbortedError:
                if not self._may_try_again():
                    raise
                finished = False
            if finished:
                self._attempts = 0
            try:
                plan = self._hold(finished, wants_to_stop())
            except Error:
                # A worker that heard sooner that the run has stopped may have ended the job.
                if finished and plan.task == _core.TrainPhase.save and plan.stopping:
                    return False
                raise
        return plan.task == _core.TrainPhase.finished

    def _may_try_again(self) -> bool:
        """For a save or a load that the loss of a worker has cut short."""
        self._attempts += 1
        return self._attempts < _core.MAX_ATTEMPTS

    @property
    def _checkpoint_dir(self) -> Path:
        return self.job_dir.absolute() / "checkpoints"

    def _enter(self, request: Request) -> None:
        """Declares every key, since rank 0 may be lost later, and settles what the run is to do."""
        kv, options = self._kv, self._options
        self._collectives.declare("vote", (1,))
        declare_totals(self._collectives)
        if not kv._outside:
            self._take_folder(
                next(filter(None, self._collectives.gather("folder", self._folder()).values()))
            )
        resumed = SavedRun.newest_in(self._checkpoint_dir) if options.resume else None
        device = next(self._model.parameters()).device
        self._work = work = Work(
            request, options.seed, kv.num_workers, device, self._schedule, resumed
        )
        self._check_agreement()
        self._schedule.stand_at(0, 0)
        self._report = RunReport(self._optimizer, work, self._schedule.name)
        self._checkpoints = RunCheckpoints(self._optimizer, self._schedule, work, options.settings)
        self._roll = _core.ProgressTracker(
            kv._native, work.shares.counts, work.length, options.checkpoint_every, kv._outside
        )

    def _folder(self) -> bytes:
        return os.fsencode(self.job_dir.absolute())

    def _take_folder(self, leaders: bytes) -> None:
        if leaders != self._folder():
            self.job_dir = Path(os.fsdecode(leaders))
        _core.lock_job_dir(self._kv._native, self.job_dir)
        self._locks.callback(_core.unlock_job_dir, self._kv._native, self.job_dir.absolute())

    def _check_agreement(self) -> None:
        """Workers with different plans would train on some examples twice, and on others never."""
        own = self._work.identity | {
            VALID_SIZE: self._work.valid_size,
            "epochs": self._work.length.epochs,
            "checkpoint_every": self._options.checkpoint_every,
        }
        if self._kv._outside:
            plans = self._kv.pull(
                self._collectives.declare("plan", (self._kv.num_workers, len(own)))
            )
        else:
            plans = self._collectives.rows_async("plan", list(own.values())).wait()
        known = [(rank, plan) for rank, plan in enumerate(plans) if plan.any()]
        known.append((self._kv.rank, np.array(list(own.values()))))
        first, agreed = known[0]
        for rank, plan in known:
            for (item,) in np.argwhere(plan != agreed):
                raise ValueError(
                    f"{list(own)[item]} is {agreed[item]:.0f} on worker {first} "
                    f"and {plan[item]:.0f} on worker {rank}"
                )

    def _hold(self, finished: bool, asks_to_stop: bool) -> _core.Plan:
        plan = self._roll.hold(finished, asks_to_stop)
        self._kv._outside = False
        was_new = self._optimizer._state.is_new
        given = self._optimizer._state.welcome(lambda: (self._folder(), self._schedule.state()))
        if given is not None:
            self._take_folder(given[0])
            self._schedule.restore(given[1])
        elif was_new:
            self._recover_alone(plan)
        return plan

    def _recover_alone(self, plan: _core.Plan) -> None:
        """For when the servers have outlived every worker."""
        position = plan.position
        self._take_folder(self._folder())
        if self._optimizer.update_on == "worker" and plan.task != _core.TrainPhase.begin:
            cause = (
                'with update_on="worker" the model lives on the workers, and all were lost; '
                "go on from the last checkpoint with resume=True"
            )
            self._roll.abort_for_restart(cause)
            raise JobError(cause)
        if position.step > 0 and (extra := self._kv.resume(self._checkpoint_dir)) is not None:
            saved = SavedRun(extra)
            saved.restore_random_state(self._kv.rank)
            if not saved.changes(self._schedule.settings):
                self._schedule.restore(saved.schedule_state)
        if plan.task == _core.TrainPhase.finished:
            self._load_best(plan)
        self._advance_schedule(plan, 0)

    def _advance_schedule(self, plan: _core.Plan, taken: int) -> int:
        """To where the run is after this many of the plan's steps. Returns the epoch's batches."""
        epoch, batches = plan.position.epoch, plan.batches_after(self._kv.rank, taken)
        self._schedule.advance_to(epoch, self._work.shares.steps(epoch, batches))
        return batches

    def _begin(self, plan: _core.Plan) -> bool:
        options, leads = self._options, plan.leader == self._kv.rank
        found = options.resume and _core.holds_checkpoints(self._checkpoint_dir)
        changes = []
        if self._collectives.sum("vote", [found]).any():
            changes = self._checkpoints.resume(self._checkpoint_dir, self._roll)
        else:
            if options.init_from is not None:
                changes = self._checkpoints.start_from(options.init_from)
            self._ready_folder(leads)
        for change in changes if leads else []:
            warn(f"since the checkpoint, {change}")
        return True

    def _ready_folder(self, leads: bool) -> None:
        folder, options = self.job_dir, self._options
        in_use = (folder / "summary.json").exists() if options.resume else _core.holds_run(folder)
        if self._collectives.sum("vote", [leads and in_use and not options.overwrite]).any():
            can_resume = _core.holds_checkpoints(self._checkpoint_dir)
            raise ValueError(
                f"{folder} holds another run; choose a new job_dir, or pass "
                f"{'resume=True or ' if can_resume else ''}overwrite=True"
            )
        if leads:
            (_core.remove_run if options.overwrite else _core.set_aside_results)(folder)

    def _train(self, plan: _core.Plan) -> bool:
        position, optimizer, work = plan.position, self._optimizer, self._work
        share, first, _ = plan.stint_of(self._kv.rank)
        self._model.train()
        self._advance_schedule(plan, 0)
        # A worker that has no batch for a step still takes it, so that its model stays current.
        least_steps = 1 if self._roll.is_async else plan.steps
        taken = 0
        while (has_batch := self._roll.has_next_batch()) or taken < least_steps:
            step = position.step + taken + 1
            self._schedule.note_step()
            optimizer.zero_grad()
            size, loss = 0, 0.0
            if has_batch:
                inputs, target, size = work.shares.batch(position.epoch, share, first + taken)
                loss = self._backward(inputs, target, step)
                self._roll.count(size, size * loss)
            optimizer.step(weight=size)
            taken += 1
            batches = self._advance_schedule(plan, taken)
            if has_batch and (reporter := self._report.reporter):
                done = position.epoch * work.size + min(batches * work.batch_size, work.size)
                reporter.on_step(position.epoch + 1, step, done, work.size, loss)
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
        step, folder, keep = plan.position.step, self._checkpoint_dir, self._options.keep
        try:
            self._checkpoints.save(folder, plan.position, keep)
            if self._report.reporter:
                self._roll.record_save(folder, keep)
        except (CheckpointError, ValueError) as error:
            if isinstance(error, SaveAbortedError) and self._may_try_again():
                return False
            if plan.stopping:
                raise
            if self._report.reporter:
                warn(f"the checkpoint of step {step} was not saved: {error}")
        if plan.stopping:
            self._report.say(
                f"stopped at step {step}, with a checkpoint in {folder}; to go on, pass resume=True"
            )
        return True

    def _review(self, plan: _core.Plan) -> bool:
        position, work = plan.position, self._work
        work.shares.close()
        self._optimizer.join(admits=False)
        report = _core.EpochReport()
        report.epoch, report.step = position.epoch + 1, position.step
        report.lr = self._schedule.last_lr
        report.train_loss = position.mean_loss()
        report.train_examples, report.train_seconds = position.examples, position.seconds
        if work.valid_loader is not None:
            report.valid = self._validate(work.valid_loader, plan)
            if report.valid.examples != work.valid_size:
                return False
            self._roll.record_validation(report.valid)
        loss = report.valid.loss if report.valid else report.train_loss
        self._schedule.advance_to(report.epoch, work.shares.steps(report.epoch, 0), loss)
        if reporter := self._report.reporter:
            flush_output()
            reporter.on_epoch(report)
        return True

    def _validate(self, loader: Loader, plan: _core.Plan) -> _core.Evaluation:
        self._model.eval()
        everyones = cut(torch.arange(self._work.valid_size), self._work.batch_size)
        part = plan.validation_part(self._kv.rank)
        own = everyones[part[0] :: part[1]] if part else []
        return evaluate(self._model, self._loss_fn, loader.load(own), self._collectives)

    def _load_best(self, plan: _core.Plan) -> bool:
        """Returns whether the model is now an earlier epoch's."""
        if (best := plan.best_to_load(self._checkpoint_dir)) is None:
            return False
        try:
            self._kv.load(best, strict=False)
        except (CheckpointError, ValueError) as error:
            if isinstance(error, SaveAbortedError):
                raise
            if self._report.reporter:
                warn(f"the best epoch cannot be loaded, so the last is exported: {error}")
            return False
        return True

    def _export(self, plan: _core.Plan) -> bool:
        of_best = self._load_best(plan)
        traffic, text = self._roll.sum_traffic(), b""
        if reporter := self._report.reporter:
            try:
                reporter.finish(export(self._model), plan.position, of_best, traffic)
            except (OSError, MemoryError) as error:
                advice = plan.export_advice(self._checkpoint_dir, of_best)
                kind = OSError if isinstance(error, OSError) else MemoryError
                raise kind(f"{error}{advice}") from error
            text = (self.job_dir / "summary.json").read_bytes()
        self._summary = self._collectives.gather("summary", text).get(plan.leader, b"")
        return True
