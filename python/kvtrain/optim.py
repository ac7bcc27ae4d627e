"""The optimizers that run on the servers, with PyTorch's arguments, defaults and update rules.

Pass one to `KVStore.set_optimizer` or `KVStore.table`.
"""

import dataclasses
import numbers
from dataclasses import dataclass

from kvtrain import _core

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Ftrl", "Optimizer", "RMSprop", "RowAdagrad"]


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """The base class of the optimizers. An instance holds only settings; servers hold the state.

    Args:
        rescale_grad: A round's gradient is first multiplied by this factor.
        clip_gradient: Each value of the gradient is then limited to this magnitude. None or 0 means
            no limit.
    """

    rescale_grad: float = 1.0
    clip_gradient: float | None = None

    def __post_init__(self) -> None:
        to_native(self)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent with optional momentum, as `torch.optim.SGD` computes it."""

    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, as `torch.optim.Adam` computes it, and on sparse rows as `SparseAdam` does."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay, as `torch.optim.AdamW` computes it."""

    weight_decay: float = 1e-2


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Adagrad, as `torch.optim.Adagrad` computes it."""

    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10


@dataclass(frozen=True)
class RowAdagrad(Adagrad):
    """Row-wise Adagrad: one accumulator for each row, which nearly halves a table's memory."""


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """RMSprop, as `torch.optim.RMSprop` computes it."""

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False


@dataclass(frozen=True)
class Ftrl(Optimizer):
    """FTRL-Proximal, with the learning rate `lr / (beta + sqrt(sum of squared gradients))`.

    `l1` and `l2` are the strengths of the L1 and L2 regularization.
    """

    lr: float = 0.1
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0


def to_native(optimizer: Optimizer) -> _core.Optimizer:
    """Checks the settings, and gives them in the form that the store takes."""
    kind = type(optimizer)
    if kind.__module__ != __name__ or kind is Optimizer:
        raise TypeError(
            f"servers run the optimizers in kvtrain.optim, not {kind.__module__}.{kind.__name__}"
        )
    settings = {field.name: getattr(optimizer, field.name) for field in dataclasses.fields(kind)}
    if settings["clip_gradient"] is None:
        settings["clip_gradient"] = 0
    if "betas" in settings:
        betas = settings.pop("betas")
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise TypeError(f"{kind.__name__}'s betas must be two numbers, not {betas!r}")
        settings["beta1"], settings["beta2"] = betas
    for name, value in settings.items():
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{kind.__name__}'s {name} must be a number, not {value!r}")
    return _core.optimizer(kind.__name__, {name: float(value) for name, value in settings.items()})
