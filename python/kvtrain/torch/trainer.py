"""A training loop that writes the same job folder as `kvtrain train`."""

import os
import signal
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
from kvtrain.torch.training.run import Run
from kvtrain.torch.training.run_checkpoints import optimizer_settings
from kvtrain.torch.training.schedule import Schedule
from kvtrain.torch.training.terminal import noting_stop_signals, outliving_output
from kvtrain.torch.training.validation import LossFunction
from kvtrain.torch.training.work import Request, RunOptions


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
        seed: Of the order of the examples, and of which are held out.
        overwrite: Replaces the results and the checkpoints of an earlier run in `job_dir`.
        checkpoint_every: Also saves a checkpoint after this many steps. A run saves anyway: by the
            clock, after its best epoch and at its end.
        keep: How many checkpoints remain, besides the best epoch's.
        resume: Goes on from the newest checkpoint in `job_dir`, if there is one. KVTRAIN_RESUME=1,
            which a launcher sets when it restarts a job, asks for it too.
        init_from: A checkpoint, a folder of them or a job's folder, whose values and optimizer
            state a new run starts from.
        max_grad_norm: Clips the workers' mean gradient to this norm.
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
        max_grad_norm: float | None = None,
        **optimizer_options: Any,
    ) -> None:
        self._schedule = Schedule(optimizer, scheduler, scheduler_interval)
        if getattr(loss_fn, "reduction", "mean") not in ("mean", "batchmean"):
            raise ValueError('loss_fn must give the mean of a batch: use reduction="mean"')
        if checkpoint_every is not None:
            checkpoint_every = whole_number("checkpoint_every", checkpoint_every, least=1)
        seed = whole_number("seed", seed, most=2**53)
        keep = whole_number("keep", keep, least=1)
        job_dir = job_dir or os.environ.get("KVTRAIN_JOB_DIR")
        if resume and not job_dir:
            raise ValueError("resume=True needs the job_dir of the run")
        if max_grad_norm is not None:
            optimizer_options["max_grad_norm"] = max_grad_norm
        if not isinstance(optimizer, DistributedOptimizer):
            optimizer = DistributedOptimizer(optimizer, model, kv or create(), **optimizer_options)
        elif optimizer_options or kv not in (None, optimizer.kv):
            raise ValueError("a DistributedOptimizer already has its store and its options")
        elif optimizer.model is not model:
            raise ValueError("model is not the one that the DistributedOptimizer was given")
        check_exportable(model)
        self._options = RunOptions(
            seed=seed,
            overwrite=overwrite,
            resume=resume or os.environ.get("KVTRAIN_RESUME") == "1",
            init_from=None if init_from is None else Path(init_from),
            checkpoint_every=checkpoint_every or 0,
            keep=keep,
            settings=optimizer_settings(optimizer),
        )
        self.model = model
        self.optimizer = optimizer
        self.kv = optimizer.kv
        self.job_dir = Path(job_dir or _core.new_job_dir())
        self._loss_fn = loss_fn

    def fit(
        self,
        train_set: Dataset[Any],
        valid_set: Dataset[Any] | None = None,
        epochs: int | None = None,
        batch_size: int = 64,
        *,
        shuffle: bool = True,
        **loader_options: Any,
    ) -> dict[str, Any]:
        """Trains, writes the job folder, and returns the contents of its `summary.json`.

        With validation data, the model ends as it was after the epoch with the lowest loss on it.
        A first Ctrl-C, SIGTERM or SIGHUP saves a checkpoint, and then raises `KeyboardInterrupt`
        or `SystemExit`.

        Args:
            epochs: By default it trains until the validation loss stops falling, and holds some of
                `train_set` out if there is no `valid_set`.
            batch_size: For each worker.
            shuffle: Without it, each epoch takes the examples in their own order.
            loader_options: For the `DataLoader`s, such as `collate_fn` and `num_workers`.
        """
        if epochs is not None:
            epochs = whole_number("epochs", epochs, least=1)
        batch_size = whole_number("batch_size", batch_size, least=1)
        request = Request(train_set, valid_set, epochs, batch_size, bool(shuffle), loader_options)
        run = Run(self.optimizer, self._loss_fn, self._schedule, self.job_dir, self._options)
        with noting_stop_signals() as signals, outliving_output():
            summary = run.carry_out(request, wants_to_stop=lambda: bool(signals))
        self.job_dir = run.job_dir
        if summary is None:
            # Whatever started the job must not take it for done.
            self.kv.abort("stopped by a signal; a checkpoint was saved")
        elif not signals:
            return summary
        # A signal that came too late to stop the run still stops the script.
        number = signals[0] if signals else signal.SIGTERM
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
