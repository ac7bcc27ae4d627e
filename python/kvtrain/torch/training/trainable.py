"""What the training loop calls: `Trainable` of worker/loop/trainable.h, for a PyTorch model."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from kvtrain import _core
from kvtrain.errors import JobError
from kvtrain.torch.export import Exported, export
from kvtrain.torch.local_updates import LocalUpdates
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.training.forward import Forward
from kvtrain.torch.training.loader import Batch, Shard
from kvtrain.torch.training.metrics import Metrics
from kvtrain.torch.training.restarts import note_begun_run
from kvtrain.torch.training.run_data import RunData
from kvtrain.torch.training.saved_run import SavedRun, extra_of
from kvtrain.torch.training.schedule import Schedule
from kvtrain.torch.training.terminal import flush_output
from kvtrain.torch.training.validation import LossFunction, Validator


class TorchTrainable:
    def __init__(
        self,
        optimizer: DistributedOptimizer,
        forward: Forward,
        loss_fn: LossFunction,
        metrics: Metrics,
        schedule: Schedule,
        data: RunData,
        caught_signal: Callable[[], int],
    ) -> None:
        self.caught_signal = caught_signal
        # As of the last sync. A restarted worker learns it only there.
        self.job_dir: Path | None = None
        self._optimizer = optimizer
        self._model = optimizer.model
        self._kv = optimizer.kv
        self._forward = forward
        self._loss_fn = loss_fn
        self._metrics = metrics
        self._validator = Validator(forward, loss_fn, metrics, optimizer._collectives)
        self._schedule = schedule
        self._data = data
        # The open shard, the arguments of `read_batch` for its next batch, and the batch read last.
        self._batches: Iterator[Batch] = iter(())
        self._next: tuple[int, Shard, int] | None = None
        self._batch: Batch | None = None
        schedule.stand_at(0, 0)

    def on_sync(
        self,
        phase: _core.TrainPhase,
        progress: _core.RunProgress,
        folder: _core.RunFolder,
        best: Path | None,
    ) -> None:
        """Gives a restarted worker the state that lives on the others."""
        self.job_dir = folder.path
        self._kv._awaits_admission = False
        was_new = self._optimizer._state.is_new
        if (schedule := self._optimizer._state.sync_newcomers(self._schedule.state)) is not None:
            self._schedule.restore(schedule)
        elif was_new and phase != _core.TrainPhase.begin:
            self._recover_alone(progress, folder.checkpoints)
            if phase == _core.TrainPhase.finished and best:
                self.load_best(best)
        if phase == _core.TrainPhase.train:
            self._model.train()
            note_begun_run(self._kv, folder.path)
        flush_output()

    def read_batch(self, epoch: int, fields: tuple[int, int, int, int], index: int) -> int:
        shard = Shard(*fields)
        if self._next != (epoch, shard, index):
            self._batches = self._data.train.open(epoch, shard, index)
        self._next = epoch, shard, index + 1
        self._batch = next(self._batches, None)
        return self._batch[0] if self._batch else 0

    def step(self, before: _core.RunProgress, after: _core.RunProgress) -> float:
        """Without a batch, the step has no gradient, and only keeps the model current."""
        self._advance_schedule(before)
        self._schedule.note_step()
        self._optimizer.zero_grad()
        size, mean_loss = 0, 0.0
        if self._batch:
            (size, batch), self._batch = self._batch, None
            loss = self._loss_fn(*self._forward(batch))
            if not math.isfinite(mean_loss := loss.item()):
                return mean_loss
            loss.backward()
        self._optimizer.step(weight=size)
        self._advance_schedule(after)
        return size * mean_loss

    def end_epoch(
        self, epochs: int, steps: int, train_loss: float, part: int | None, parts: int
    ) -> tuple[float, _core.Evaluation | None] | None:
        """Returns the learning rate and the validation figures of epoch number `epochs`."""
        self.close_reader()
        self._data.train.end_epoch()
        self._optimizer.join(admits=False)
        valid, figure = None, train_loss
        if reader := self._data.valid:
            self._model.eval()
            if reader.sharded:
                part, parts = 0, 1
            size = self._data.options.batch_size
            batches = None if part is None else reader.open(0, Shard(part, parts, size), 0)
            if (valid := self._validator.evaluate(batches, parts)) is None:
                return None
            reader.end_epoch()
            figure = valid.loss
            if self._schedule.plateau_mode == self._metrics.mode:
                figure = valid.metrics.get(self._metrics.monitor, valid.loss)
        self._schedule.advance_to(epochs, self._schedule_steps(epochs, 0, steps), figure)
        flush_output()
        return self._schedule.last_lr, valid

    def save(self, folder: _core.RunFolder, record: str, in_background: bool) -> None:
        extra = extra_of(record, self._data.held_out, self._optimizer, self._schedule)
        save = self._kv.save_async if in_background else self._kv.save
        save(folder.checkpoints, extra, folder.keep)

    def read_record(self, checkpoints: Path) -> str:
        if (saved := SavedRun.newest_in(checkpoints)) is None:
            raise ValueError(f"there is no checkpoint in {checkpoints}")
        return saved.record()

    def resume(self, checkpoints: Path) -> str:
        saved = SavedRun(self._kv.load(checkpoints))
        epoch, batches, steps = (saved.position[name] for name in ("epoch", "batches", "step"))
        own_size, position = self._data.options.batch_size, saved.position
        done = position.get("first_example", 0) + sum(batches) * position.get(
            "batch_size", own_size
        )
        steps = self._schedule_steps(epoch, min(done // own_size, self._data.train.batches), steps)
        if saved.restore(self._kv.rank, self._schedule):
            self._schedule.stand_at(epoch, steps)
        else:
            self._schedule.replay_to(epoch, steps)
        return saved.record()

    def init_from(self, path: Path) -> str | None:
        peaks = [(table, table.highest_lr) for table in self._optimizer._tables]
        extra = self._kv.load(path, strict=False)
        for table, peak in peaks:
            table.highest_lr = peak
        self._kv.drop_residuals()
        self._optimizer.join(admits=False)
        return SavedRun(extra).record() if SavedRun.is_in(extra) else None

    def load_best(self, checkpoint: Path) -> None:
        self._kv.load(checkpoint, strict=False)

    def export(self) -> tuple[list[Exported], list[_core.Table]]:
        return export(self._model)

    def close_reader(self) -> None:
        """Lets the loader's processes go, unless they are persistent."""
        self._batches, self._next = iter(()), None

    def _recover_alone(self, progress: _core.RunProgress, checkpoints: Path) -> None:
        """For a restarted worker, when the servers have outlived all the others."""
        if self._optimizer.update_on == "worker" and not self._optimizer.local_steps:
            cause = (
                'with update_on="worker" the model lives on the workers, and all were lost; '
                "go on from the last checkpoint with resume=True"
            )
            self._kv._native.abort(cause, lost=True)
            raise JobError(cause)
        if progress.steps > 0 and (extra := self._kv.resume(checkpoints)) is not None:
            SavedRun(extra).restore(self._kv.rank, self._schedule)
            if isinstance(updates := self._optimizer._updates, LocalUpdates):
                # The servers' model is newer than the checkpoint's.
                updates.restore(self._optimizer._slots.listed(), {})
        self._advance_schedule(progress)

    def _advance_schedule(self, progress: _core.RunProgress) -> None:
        steps = self._schedule_steps(progress.epoch, progress.batches, progress.steps)
        self._schedule.advance_to(progress.epoch, steps)

    def _schedule_steps(self, epoch: int, batches: int, steps_taken: int) -> int:
        """The steps that all workers together would need to come so far, if that can be known."""
        in_epoch, workers = self._data.train.batches, self._kv._starting_workers
        if in_epoch == 0:
            return steps_taken
        return epoch * math.ceil(in_epoch / workers) + math.ceil(batches / workers)
