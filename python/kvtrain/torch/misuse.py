"""Refuses the uses of a wrapped optimizer that would silently train another model."""

import contextlib
import gc
import weakref
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from kvtrain.torch.placeholder import Placeholder
from kvtrain.torch.slots import Slots

# By wrapped optimizer, whether its wrapper is stepping it.
_is_stepping = weakref.WeakKeyDictionary[torch.optim.Optimizer, bool]()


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
