"""Describes a call of `Trainer.fit` to the training loop."""

import json
import math
from typing import Any

import torch

from kvtrain import _core
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.table_entries import tables_left_out
from kvtrain.torch.training.metrics import Metrics
from kvtrain.torch.training.run_data import RunData
from kvtrain.torch.training.saved_run import MONITOR_SETTING, SavedRun
from kvtrain.torch.training.schedule import Schedule


def choose_length(
    epochs: int | None,
    patience: int | None,
    data: RunData,
    schedule: Schedule,
    workers: int,
    resumed: SavedRun | None,
) -> _core.RunLength:
    """Without `epochs`, a resumed run ends as it was going to."""
    if resumed and epochs is None:
        length = resumed.length
    else:
        planned = schedule.planned_epochs(steps_per_epoch=-(-data.train.batches // workers))
        default_patience = _core.NETWORK_PATIENCE + schedule.epochs_to_react
        validates = data.valid is not None
        length = _core.RunLength.choose(
            epochs, validates, planned or 1, planned is not None, default_patience
        )
    if patience is not None:
        length.patience, length.patience_steps = patience, 0
    return length


def optimizer_settings(optimizer: DistributedOptimizer) -> dict[str, str]:
    """Under names for people. The schedule's settings have the learning rates."""
    return {
        "the optimizer": type(optimizer.optimizer).__name__,
        "the store": optimizer.kv.type,
        "compression": optimizer.compression,
        "update_on": optimizer.update_on,
        "local_steps": str(optimizer.local_steps),
        **{
            f"{name} of group {index}": str(value)
            for index, group in enumerate(optimizer.param_groups)
            for name, value in group.items()
            if name != "lr" and isinstance(value, int | float | tuple)
        },
    }


def loop_config(
    optimizer: DistributedOptimizer,
    schedule: Schedule,
    metrics: Metrics,
    data: RunData,
    length: _core.RunLength,
    checkpoint_every: int,
    training_settings: dict[str, str],
    export_dtype: str,
) -> str:
    """The JSON of a `LoopConfig`, which worker/loop/train_loop.h explains."""
    train = data.train
    stream = "each worker's own stream" if train.sharded else "a stream"
    held_out = f"{data.held_out} examples are held out, to choose when to stop"
    config = {
        "data": {
            "examples": train.examples,
            "batch_size": data.options.batch_size,
            "sharded": train.sharded,
            "description": f"{train.examples} examples" if train.examples else stream,
        },
        "data_notes": [held_out] if data.held_out else [],
        "monitor": metrics.monitor,
        "higher_is_better": metrics.mode == "max",
        "settings": {
            "data": data.train_identity(),
            "model": {"batch_size": data.options.batch_size},
            "validation": data.valid_identity()
            | {MONITOR_SETTING: f"{metrics.mode} {metrics.monitor}"},
            "length": {
                "epochs": "not given" if length.patience else str(length.epochs),
                "patience": length.patience,
                "checkpoint_every": checkpoint_every,
            },
            "training": training_settings | schedule.settings,
        },
        "summary": _summary_settings(optimizer, schedule, metrics, data),
        "nonfinite_tensors": _nonfinite_constants(optimizer.model),
        "export_dtype": export_dtype,
        "checkpoint_every": checkpoint_every,
        # A sync waits for the network and for every worker, which local steps are there to avoid.
        "sync_milliseconds": 5000 if optimizer.local_steps else 250,
        "rejoining": optimizer.kv._awaits_admission,
    }
    return json.dumps(config)


def _summary_settings(
    optimizer: DistributedOptimizer, schedule: Schedule, metrics: Metrics, data: RunData
) -> dict[str, Any]:
    inner = optimizer.optimizer
    numbers = {
        name: value
        for name, value in inner.defaults.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
    return {
        "model": type(optimizer.model).__name__,
        "batch_size": data.options.batch_size,
        "seed": data.seed,
        "optimizer": {"name": type(inner).__name__, **numbers},
        "schedule": schedule.name,
        "store": optimizer.kv.type,
        "compression": optimizer.compression,
        **({"local_steps": optimizer.local_steps} if optimizer.local_steps else {}),
        "workers": optimizer.kv._starting_workers,
        "device": str(next(optimizer.model.parameters()).device),
        "threads": torch.get_num_threads(),
        **({} if metrics.monitor == "loss" else {"monitor": metrics.monitor}),
    }


def _nonfinite_constants(model: torch.nn.Module) -> list[str]:
    """The buffers and frozen parameters that are not finite by design, such as a mask."""
    with tables_left_out():
        tensors = model.state_dict(keep_vars=True)
    return [
        name
        for name, each in tensors.items()
        if not each.requires_grad and not each.isfinite().all()
    ]
