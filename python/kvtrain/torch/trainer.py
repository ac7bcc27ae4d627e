"""A training loop that writes the same job folder as `kvtrain train`."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import torch
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from kvtrain import _core
from kvtrain.arguments import whole_number
from kvtrain.start import create
from kvtrain.store import KVStore
from kvtrain.torch.export import check_exportable
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.training.run import Run, RunOptions, Work
from kvtrain.torch.training.schedule import Schedule
from kvtrain.torch.training.validation import LossFunction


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
        overwrite: Replaces the results and the checkpoints of an earlier run in `job_dir`.
        checkpoint_every: Saves a checkpoint after this many steps, and after the last.
        keep: How many checkpoints remain.
        resume: Goes on from the newest checkpoint in `job_dir`, if there is one. KVTRAIN_RESUME=1,
            which a launcher sets when it restarts a job, asks for it too.
        init_from: A checkpoint, or a folder of them, whose values and optimizer state a new run
            starts from.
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
        checkpoint_every: int | None = None,
        keep: int = 3,
        resume: bool = False,
        init_from: str | os.PathLike[str] | None = None,
        **optimizer_options: Any,
    ) -> None:
        self._schedule = Schedule(optimizer, scheduler, scheduler_interval)
        if getattr(loss_fn, "reduction", "mean") not in ("mean", "batchmean"):
            raise ValueError('loss_fn must give the mean of a batch: use reduction="mean"')
        if checkpoint_every is not None:
            checkpoint_every = whole_number("checkpoint_every", checkpoint_every, least=1)
        self._options = RunOptions(
            seed=whole_number("seed", seed, most=2**53),
            overwrite=overwrite,
            resume=resume or os.environ.get("KVTRAIN_RESUME") == "1",
            init_from=None if init_from is None else Path(init_from),
            checkpoint_every=checkpoint_every or 0,
            keep=whole_number("keep", keep, least=1),
        )
        if not isinstance(optimizer, DistributedOptimizer):
            optimizer = DistributedOptimizer(optimizer, model, kv or create(), **optimizer_options)
        elif optimizer_options or kv not in (None, optimizer.kv):
            raise ValueError("a DistributedOptimizer already has its store and its options")
        check_exportable(model)
        self.model = model
        self.optimizer = optimizer
        self.kv = optimizer.kv
        self.job_dir = Path(job_dir or os.environ.get("KVTRAIN_JOB_DIR") or _core.new_job_dir())
        self._loss_fn = loss_fn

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
        are for the `DataLoader`s. SIGTERM makes it save a checkpoint and raise `SystemExit`.
        """
        epochs = whole_number("epochs", epochs, least=1)
        batch_size = whole_number("batch_size", batch_size, least=1)
        work = Work(train_set, valid_set, epochs, batch_size, loader_options)
        run = Run(self.optimizer, self._loss_fn, self._schedule, self.job_dir, self._options, work)
        with _noting_sigterm() as was_asked_to_stop:
            summary = run.carry_out(was_asked_to_stop)
        self.job_dir = run.job_dir
        if summary is None:
            # Whatever started the job must not take it for done.
            self.kv.abort("stopped by SIGTERM; a checkpoint was saved")
            raise SystemExit(128 + signal.SIGTERM)
        return summary


@contextlib.contextmanager
def _noting_sigterm() -> Iterator[Callable[[], bool]]:
    """Leaves the signal alone if the script has a handler of its own."""
    received: list[int] = []
    takes_over = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if takes_over:
        signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield lambda: bool(received)
    finally:
        if takes_over:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
