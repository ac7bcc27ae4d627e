"""Runs the training loop of `kvtrain train` on a PyTorch model."""

import functools
import json
import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from kvtrain import _core
from kvtrain.arguments import whole_number
from kvtrain.errors import JobError
from kvtrain.start import create
from kvtrain.store import KVStore
from kvtrain.torch.export import check_exportable
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.training.forward import Forward
from kvtrain.torch.training.loader import ReadOptions
from kvtrain.torch.training.loop_config import choose_length, loop_config, optimizer_settings
from kvtrain.torch.training.metrics import Metric, Metrics
from kvtrain.torch.training.restarts import interrupted_run
from kvtrain.torch.training.run_data import RunData
from kvtrain.torch.training.saved_run import SavedRun
from kvtrain.torch.training.schedule import Schedule
from kvtrain.torch.training.terminal import ignoring_output_errors, noting_stop_signals
from kvtrain.torch.training.trainable import TorchTrainable
from kvtrain.torch.training.validation import LossFunction


class Trainer:
    """Trains a model on all workers, each of which runs the same script.

    It divides the data among the workers, validates, stops early, saves checkpoints, goes on when
    a worker is lost, and writes the best epoch's model to the job folder.

    Args:
        model: Gets the inputs of a batch, on its own device. Of examples that are tuples, those
            are all elements but the last. Of dicts, they are the keys that its `forward` names.
        optimizer: A torch optimizer, or a `DistributedOptimizer`.
        loss_fn: Gives a batch's mean loss, from the model's output and the target.
        kv: The store. By default it is the optimizer's, or `kvtrain.create()`.
        job_dir: The folder for the results, or an `s3://` URL. By default it is KVTRAIN_JOB_DIR, or
            a new one under `runs/`.
        target: The key of the target, in examples that are dicts. By default it is whichever of
            "label", "labels", "target" and "y" they have.
        metrics: Your own validation figures, by name. After each epoch, each function is called
            once with the model's outputs and the targets of the whole validation set, and
            returns a number.
        monitor: The validation figure that chooses the best epoch and stops the run early: "loss",
            "accuracy", "auc" or a name in `metrics`.
        mode: "max" if a higher `monitor` is better, and "min" if a lower one is. A metric of your
            own needs it.
        scheduler: A learning-rate scheduler of the optimizer.
        scheduler_interval: Whether the scheduler is stepped after each "epoch" or each "step".
        seed: Decides the order of the examples, and which are held out.
        overwrite: Replaces the results and the checkpoints of an earlier run in `job_dir`.
        checkpoint_every: Also saves a checkpoint after this many steps. A run saves anyway: by the
            clock, after its best epoch and at its end.
        keep: How many checkpoints remain, besides the best epoch's.
        resume: Goes on from the newest checkpoint in `job_dir`, if there is one, on any number of
            workers. A run that `kvtrain launch` or torchrun has restarted does so anyway, and so
            does one with KVTRAIN_RESUME=1.
        init_from: A checkpoint, a folder of them or a job's folder, whose values and optimizer
            state a new run starts from.
        max_grad_norm: Clips the workers' mean gradient to this norm.
        export_dtype: The type of the tables' rows in `model.safetensors`: "fp32", "bf16", or "int8"
            with a scale for each row.
        optimizer_options: Passed to the `DistributedOptimizer`, such as `compression`.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_fn: LossFunction,
        kv: KVStore | None = None,
        job_dir: str | os.PathLike[str] | None = None,
        *,
        target: str | None = None,
        metrics: Mapping[str, Metric] | None = None,
        monitor: str = "loss",
        mode: Literal["min", "max"] | None = None,
        scheduler: LRScheduler | None = None,
        scheduler_interval: Literal["epoch", "step"] = "epoch",
        seed: int = 0,
        overwrite: bool = False,
        checkpoint_every: int | None = None,
        keep: int = 3,
        resume: bool = False,
        init_from: str | os.PathLike[str] | None = None,
        max_grad_norm: float | None = None,
        export_dtype: Literal["fp32", "bf16", "int8"] = "fp32",
        **optimizer_options: Any,
    ) -> None:
        self._schedule = Schedule(optimizer, scheduler, scheduler_interval)
        self._metrics = Metrics(metrics or {}, monitor, mode)
        if getattr(loss_fn, "reduction", "mean") not in ("mean", "batchmean"):
            raise ValueError('loss_fn must give the mean of a batch: use reduction="mean"')
        if checkpoint_every is not None:
            checkpoint_every = whole_number("checkpoint_every", checkpoint_every, least=1)
        self._seed = whole_number("seed", seed, most=2**53)
        job_dir = job_dir or os.environ.get("KVTRAIN_JOB_DIR")
        if resume and not job_dir:
            raise ValueError("resume=True needs the job_dir of the run")
        self._folder_at = functools.partial(
            _core.RunFolder,
            overwrite=bool(overwrite),
            resume=bool(resume) or os.environ.get("KVTRAIN_RESUME") == "1",
            init_from=None if init_from is None else Path(init_from),
            keep=whole_number("keep", keep, least=1),
        )
        if max_grad_norm is not None:
            optimizer_options["max_grad_norm"] = max_grad_norm
        if not isinstance(optimizer, DistributedOptimizer):
            optimizer = DistributedOptimizer(optimizer, model, kv or create(), **optimizer_options)
        elif optimizer_options or kv not in (None, optimizer.kv):
            raise ValueError("a DistributedOptimizer already has its store and its options")
        elif optimizer.model is not model:
            raise ValueError("model is not the one that the DistributedOptimizer was given")
        check_exportable(model, export_dtype)
        self.model = model
        self.optimizer = optimizer
        self.kv = optimizer.kv
        if interrupted := interrupted_run(self.kv, job_dir):
            job_dir, self._folder_at = interrupted, functools.partial(self._folder_at, resume=True)
        self.job_dir = _path_or_url(job_dir or _core.new_job_dir())
        self._loss_fn = loss_fn
        self._target = target
        self._export_dtype = export_dtype
        self._checkpoint_every = checkpoint_every or 0
        self._optimizer_settings = optimizer_settings(optimizer)

    def fit(
        self,
        train_set: Dataset[Any],
        valid_set: Dataset[Any] | None = None,
        epochs: int | None = None,
        batch_size: int = 64,
        *,
        shuffle: bool = True,
        patience: int | None = None,
        sharded: bool | None = None,
        check_data: bool = True,
        **loader_options: Any,
    ) -> dict[str, Any]:
        """Trains, writes the job folder, and returns the contents of its `summary.json`.

        With validation data, the model ends as it was after the best epoch. A first Ctrl-C, SIGTERM
        or SIGHUP saves a checkpoint, and then raises `KeyboardInterrupt` or `SystemExit`. If the
        job can spare this worker and the others have no signal, SIGTERM makes only this one leave.
        A loss or a weight that is not finite fails the job with `JobError`.

        Args:
            train_set: A dataset with a length and an index, which must be the same on every
                worker, or an `IterableDataset`. Its examples are tuples or dicts.
            valid_set: The validation data, of either kind.
            epochs: By default it trains until the monitored figure stops improving. If there is no
                `valid_set`, it then holds some of `train_set` out, or reads a stream once.
            batch_size: The examples in each worker's batch.
            shuffle: Without it, each epoch takes the examples in their own order, as it always
                does those of a stream.
            patience: Stops after this many epochs in a row without a gain, also before `epochs`.
            sharded: Whether each worker's streams hold only its own part of the data. By default
                the workers find out, by comparing their first examples.
            check_data: Compares a few examples among the workers, and with those of the checkpoint
                that the run resumes from, and refuses other data.
            loader_options: Passed to the `DataLoader`s, such as `collate_fn` and `num_workers`.
        """
        if epochs is not None:
            epochs = whole_number("epochs", epochs, least=1)
        if patience is not None:
            patience = whole_number("patience", patience, least=1)
        batch_size = whole_number("batch_size", batch_size, least=1)
        options = ReadOptions(batch_size, sharded, check_data, loader_options)
        kv, metrics, schedule = self.kv, self._metrics, self._schedule

        with noting_stop_signals() as signals, ignoring_output_errors():
            folder = self._folder_at(self.job_dir)
            folder.agree_on_path(kv._native, kv._awaits_admission)
            resumed = SavedRun.newest_in(folder.checkpoints) if folder.resume else None
            data = RunData(
                train_set,
                valid_set,
                options,
                kv,
                seed=self._seed,
                shuffle=bool(shuffle),
                holds_out=valid_set is None and epochs is None,
                resumed=resumed,
            )
            if data.valid is None and (patience or metrics.functions or metrics.monitor != "loss"):
                raise ValueError(
                    "metrics, monitor and patience need validation data: pass valid_set"
                )
            length = choose_length(epochs, patience, data, schedule, kv._starting_workers, resumed)
            config = loop_config(
                self.optimizer,
                schedule,
                metrics,
                data,
                length,
                self._checkpoint_every,
                self._optimizer_settings,
                self._export_dtype,
            )
            forward = Forward(self.model, self._target)
            trainable = TorchTrainable(
                self.optimizer,
                forward,
                self._loss_fn,
                metrics,
                schedule,
                data,
                lambda: signals[-1] if signals else 0,
            )
            summary = self._run_loop(config, folder, length, trainable)

        if summary is None:
            # Whatever started the job must not take it for done, unless only this worker has left.
            kv.abort(_core.STOPPED_BY_SIGNAL)
        elif not signals:
            return dict(json.loads(summary))
        # A signal that came too late to stop the run still stops the script.
        number = signals[0] if signals else signal.SIGTERM
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def _run_loop(
        self,
        config: str,
        folder: _core.RunFolder,
        length: _core.RunLength,
        trainable: TorchTrainable,
    ) -> str | None:
        """Returns the text of the summary, or None if a signal has stopped this worker."""
        try:
            return _core.run_train_loop(self.kv._native, config, folder, length, trainable)
        except JobError as error:
            self.kv.abort(str(error))
            raise
        finally:
            trainable.close_reader()
            self.job_dir = _path_or_url(trainable.job_dir or self.job_dir)


def _path_or_url(folder: str | os.PathLike[str]) -> Any:
    """A `Path`, or a string for object storage, since a `Path` drops a slash of `s3://`."""
    path = Path(folder)
    return str(path).replace("s3:/", "s3://", 1) if str(path).startswith("s3:/") else path
