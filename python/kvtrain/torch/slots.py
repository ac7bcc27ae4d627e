"""Which key each of an optimizer's parameters has."""

import collections
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kvtrain.store import KVStore
from kvtrain.torch.embedding import TableModule

# By key. Two models on one store would otherwise train one set of values.
_owners = weakref.WeakKeyDictionary[KVStore, dict[str, weakref.ref[torch.nn.Parameter]]]()


@dataclass(eq=False)
class Slot:
    key: str
    parameter: torch.nn.Parameter
    group_index: int
    priority: int
    # The modules that look up its rows, if its gradients are sparse.
    sparse_users: list[torch.nn.Module]


class Slots:
    """Follows an optimizer, whose groups may grow and whose parameters may be frozen or thawed."""

    def __init__(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, kv: KVStore, prefix: str
    ) -> None:
        self._model = model
        self._optimizer = optimizer
        self._owner_of = _owners.setdefault(kv, {})
        self._prefix = prefix
        self._known: dict[torch.nn.Parameter, Slot | None] = {}

    def trained(self) -> list[Slot]:
        """Those that take gradients now, apart from tables."""
        listed = [
            (index, parameter)
            for index, group in enumerate(self._optimizer.param_groups)
            for parameter in group["params"]
            if parameter.requires_grad
        ]
        if unknown := {
            parameter: index for index, parameter in listed if parameter not in self._known
        }:
            self._add(unknown)
        return [slot for _, parameter in listed if (slot := self._known[parameter])]

    def _add(self, group_indices: dict[torch.nn.Parameter, int]) -> None:
        users = collections.defaultdict(list)
        for module in self._model.modules():
            for parameter in module.parameters(recurse=False):
                users[parameter].append(module)
        for position, (name, parameter) in enumerate(self._model.named_parameters()):
            if parameter not in group_indices:
                continue
            if isinstance(users[parameter][0], TableModule):
                self._known[parameter] = None
                continue
            self._claim(self._prefix + name, parameter)
            sparse = all(map(_has_sparse_gradients, users[parameter]))
            self._known[parameter] = Slot(
                self._prefix + name,
                parameter,
                group_indices[parameter],
                priority=-position,
                sparse_users=users[parameter] if sparse else [],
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


def local_tensors(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """The model's parameters and buffers, apart from tables."""
    tables = {module.touched_rows for module in model.modules() if isinstance(module, TableModule)}
    yield from ((name, each) for name, each in model.named_parameters() if each not in tables)
    yield from model.named_buffers()


def _has_sparse_gradients(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and module.sparse
