"""Refuses the uses of a wrapped optimizer that would silently train another model."""

import contextlib
import gc
import itertools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from kvtrain.store import KVStore
from kvtrain.torch.placeholder import Placeholder
from kvtrain.torch.slots import Slots

# By wrapped optimizer, whether its wrapper is stepping it.
_is_stepping = weakref.WeakKeyDictionary[torch.optim.Optimizer, bool]()


def check_arguments(optimizer: object, model: object, kv: object, update_on: str) -> None:
    """Those of a DistributedOptimizer."""
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"optimizer must be one of torch's, not {type(optimizer).__name__}")
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(kv, KVStore):
        raise TypeError(f"kv must come from kvtrain.create(), not be {type(kv).__name__}")
    if update_on not in ("server", "worker"):
        raise ValueError(f'update_on must be "server" or "worker", not {update_on!r}')
    if any(group.get("differentiable") for group in optimizer.param_groups):
        raise ValueError("differentiable=True cannot hold: autograd does not reach other workers")
    refuse_shards(model)
    refuse_ddp(model)
    _refuse_lightnings_clipping(model)


def framework_remedy() -> str:
    """The end of an error whose cause may be a framework's own loop."""
    remedies = {
        "transformers.trainer": "Hugging Face's Trainer, use kvtrain.huggingface.Trainer",
        "lightning.pytorch": "Lightning, use strategy=kvtrain.lightning.KVTrainStrategy()",
    }
    return "".join(
        f". Under {remedy} and torch's own optimizer"
        for module, remedy in remedies.items()
        if module in sys.modules
    )


def refuse_direct_steps(optimizer: torch.optim.Optimizer) -> None:
    if optimizer not in _is_stepping:
        _is_stepping[optimizer] = False
        optimizer.register_step_pre_hook(_check_step)


@contextlib.contextmanager
def stepping(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    _is_stepping[optimizer] = True
    try:
        yield
    finally:
        _is_stepping[optimizer] = False


class StrayParameters:
    """Notices parameters of a model that an optimizer with no wrapper trains."""

    def __init__(self, model: torch.nn.Module, slots: Slots) -> None:
        self._slots = slots
        self._versions = {
            name: (parameter, parameter._version)
            for name, parameter in model.named_parameters()
            if not isinstance(parameter, Placeholder)
        }
        self._changed: set[str] = set()

    def check(self) -> None:
        """Call it at every step. One change may be a load, and two in a row are training."""
        before, self._changed = self._changed, set()
        for name, (parameter, version) in list(self._versions.items()):
            if parameter._version == version or parameter.grad is None:
                continue
            self._versions[name] = parameter, parameter._version
            if self._slots.is_claimed(parameter):
                del self._versions[name]
            elif name in before:
                raise RuntimeError(
                    f"{name!r} is trained by no DistributedOptimizer, so each worker would have "
                    "its own; wrap its optimizer too, or pass only the shared part as the model"
                )
            else:
                self._changed.add(name)


def refuse_shards(model: torch.nn.Module) -> None:
    """FSDP 1 leaves plain tensors, but each worker's are another part of the model."""
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        marks = ("_is_flat_param", "_fsdp_flattened", "device_mesh")
        if any(hasattr(tensor, mark) for mark in marks):
            raise TypeError(
                f"{name!r} is sharded, by FSDP or as a DTensor, and DistributedOptimizer needs the "
                'whole model on every worker. Leave the sharding out: with update_on="server" the '
                "optimizer's state is sharded over the servers"
            )


def refuse_ddp(model: torch.nn.Module) -> None:
    """DDP leaves no mark on what it wraps, which may be the model, a part of it or its owner."""
    if not (dist.is_available() and dist.is_initialized() and _is_under_ddp(model)):
        return
    gc.collect()
    if _is_under_ddp(model):
        raise RuntimeError(
            "the model is under DistributedDataParallel (DDP), and DistributedOptimizer would "
            "average its gradients a second time. Leave DDP out; or, for a model with no table, "
            "keep DDP and the plain optimizer, and register kvtrain.torch.comm_hook"
            + framework_remedy()
        )


def _refuse_lightnings_clipping(model: torch.nn.Module) -> None:
    """Lightning would refuse it too, at the first step, and blame a fused optimizer."""
    trainer = getattr(model, "_trainer", None)
    clips = getattr(trainer, "gradient_clip_val", None)
    if (
        trainer
        and clips
        and "mixed" in trainer.precision
        and not hasattr(type(trainer.strategy), "kv")
    ):
        raise RuntimeError(
            "Lightning cannot clip for a DistributedOptimizer in mixed precision"
            + framework_remedy()
        )


def _is_under_ddp(model: torch.nn.Module) -> bool:
    own = set(model.parameters())
    wrappers = (
        each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel)
    )
    return any(not own.isdisjoint(each.parameters()) for each in wrappers)


def _check_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if not _is_stepping[optimizer]:
        raise RuntimeError(
            f"this {type(optimizer).__name__} is wrapped by a DistributedOptimizer, and its own "
            "step would change this worker's model alone; step the DistributedOptimizer instead"
        )
