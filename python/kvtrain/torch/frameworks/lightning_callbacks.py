"""The callbacks that `KVTrainStrategy` puts before the user's."""

import signal
import threading
from collections.abc import Callable
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.plugins.environments import SLURMEnvironment


class JoinWorkers(pl.Callback):
    """Gives all workers the same model, before another callback swaps, averages or saves it."""

    def on_validation_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        trainer.strategy._join_if_stepped()

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        trainer.strategy._join_if_stepped()


class RequeueBetweenBatches(pl.Callback):
    """Defers Slurm's signal, whose handler saves a checkpoint, until all workers are at one step.

    Lightning restores the earlier handlers when `fit` ends.
    """

    def __init__(self) -> None:
        self._handler: Callable[..., Any] | None = None
        self._is_signalled = False

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        slurm, self._handler = trainer.strategy.cluster_environment, None
        requeues = isinstance(slurm, SLURMEnvironment) and slurm.auto_requeue
        is_main = threading.current_thread() is threading.main_thread()
        if requeues and is_main and callable(handler := signal.getsignal(slurm.requeue_signal)):
            self._handler = handler
            signal.signal(slurm.requeue_signal, self._note_signal)

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        strategy = trainer.strategy
        if self._handler and strategy.reduce_boolean_decision(self._is_signalled, all=False):
            self._handler(strategy.cluster_environment.requeue_signal, None)
            self._is_signalled = False

    def _note_signal(self, *_: Any) -> None:
        self._is_signalled = True
