"""Which key each of an optimizer's parameters has."""

import collections
import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kvtrain.store import KVStore
from kvtrain.tensors import check_dense
from kvtrain.torch.names import plain_name
from kvtrain.torch.placeholder import Placeholder

# The parameter of each key, or two models on one store would train one set of values.
_owners = weakref.WeakKeyDictionary[KVStore, dict[str, weakref.ref[torch.nn.Parameter]]]()


@dataclass(eq=False)
class Slot:
    key: str
    parameter: torch.nn.Parameter
    group_index: int
    priority: int
    # Whether its gradients are some of its rows.
    sparse: bool
    # The norm to which a lookup shortens its rows in place, and that norm's order.
    max_norm: tuple[float, float] | None

    @property
    def active(self) -> bool:
        """Some loops freeze a model again between the backward pass and the step."""
        return self.parameter.requires_grad or self.parameter.grad is not None


class Slots:
    """The slots of an optimizer's parameters, kept up to date as its groups grow."""

    def __init__(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, kv: KVStore, prefix: str
    ) -> None:
        self._model = model
        self._optimizer = optimizer
        self._owner_of = _owners.setdefault(kv, {})
        self._prefix = prefix
        self._known: dict[torch.nn.Parameter, Slot | None] = {}

    def listed(self) -> list[Slot]:
        """The slots of all parameters but tables, frozen ones too: they may be unfrozen later."""
        listed = [
            (index, parameter)
            for index, group in enumerate(self._optimizer.param_groups)
            for parameter in group["params"]
            if parameter.requires_grad or parameter.is_floating_point()
        ]
        if unknown := {
            parameter: index for index, parameter in listed if parameter not in self._known
        }:
            self._add(unknown)
        return [slot for _, parameter in listed if (slot := self._known[parameter])]

    def is_claimed(self, parameter: torch.nn.Parameter) -> bool:
        """Whether any optimizer on this store has the parameter."""
        return any(owner() is parameter for owner in self._owner_of.values())

    def _add(self, group_indices: dict[torch.nn.Parameter, int]) -> None:
        users = collections.defaultdict(list)
        for module in self._model.modules():
            for parameter in module.parameters(recurse=False):
                users[parameter].append(module)
        for position, (name, parameter) in enumerate(self._model.named_parameters()):
            if parameter not in group_indices:
                continue
            if isinstance(parameter, Placeholder):
                self._known[parameter] = None
                continue
            key = self._prefix + plain_name(name)
            check_dense(parameter, f"parameter {key!r}")
            self._claim(key, parameter)
            modules = users[parameter]
            sparse = all(map(_has_sparse_gradients, modules))
            self._known[parameter] = Slot(
                key,
                parameter,
                group_indices[parameter],
                priority=-position,
                sparse=sparse or isinstance(self._optimizer, torch.optim.SparseAdam),
                max_norm=next(filter(None, map(_max_norm_of, modules)), None),
            )
        for parameter, index in group_indices.items():
            if parameter not in self._known:
                raise ValueError(
                    f"group {index} of the optimizer has a parameter of shape "
                    f"{tuple(parameter.shape)} that is not in the model"
                )

    def _claim(self, key: str, parameter: torch.nn.Parameter) -> None:
        if self._owner_of.setdefault(key, weakref.ref(parameter))() is not parameter:
            raise ValueError(
                f"key {key!r} belongs to another model on this store; give each model a prefix="
            )


def free_prefix(kv: KVStore, model: torch.nn.Module) -> str:
    """The first of "", "2/", "3/" and so on under which no other model has one of its keys."""
    owner_of = _owners.get(kv, {})

    def is_free(prefix: str) -> bool:
        keys = ((prefix + plain_name(name), each) for name, each in model.named_parameters())
        return all(key not in owner_of or owner_of[key]() is each for key, each in keys)

    return next(filter(is_free, itertools.chain([""], map("{}/".format, itertools.count(2)))))


def local_tensors(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """The model's parameters and buffers, apart from tables."""
    for name, parameter in model.named_parameters():
        if not isinstance(parameter, Placeholder):
            yield plain_name(name), parameter
    yield from buffers_of(model).items()


def buffers_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {plain_name(name): buffer for name, buffer in model.named_buffers()}


def cache_names(model: torch.nn.Module) -> set[str]:
    """The buffers that are left out of the `state_dict`."""
    return {
        plain_name(f"{prefix}.{name}".lstrip("."))
        for prefix, module in model.named_modules()
        for name in module._non_persistent_buffers_set
    }


def _has_sparse_gradients(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and module.sparse


def _max_norm_of(module: torch.nn.Module) -> tuple[float, float] | None:
    if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and module.max_norm:
        return module.max_norm, module.norm_type
    return None
