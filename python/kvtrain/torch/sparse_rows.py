"""A worker's copy of a row-sparse parameter that the servers update."""

import weakref
from collections.abc import Callable
from typing import Any

import torch

from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.torch.slots import Slot


class SparseRows:
    """Pulls rows as they are looked up, so traffic does not grow with the number of workers."""

    def __init__(self, kv: KVStore, slot: Slot) -> None:
        self._kv = kv
        self._slot = slot
        # The parameter's version counter, while other workers may have changed rows of it.
        self._stale_at: int | None = None
        for module in slot.lookups if kv.num_workers > 1 else []:
            module.register_forward_pre_hook(_Hook(self._before_forward), with_kwargs=True)
            module.register_state_dict_pre_hook(_Hook(self._before_state_dict))

    def exchange(self, weight: float) -> Future[Any]:
        kv, slot = self._kv, self._slot
        gradient = slot.parameter.grad if weight else None
        alone = kv.num_workers == 1
        if (gradient is not None and not gradient.is_sparse) or not (alone or slot.lookups):
            return kv.pushpull_async(slot.key, gradient, slot.parameter, slot.priority, weight)
        kv.push(slot.key, gradient, slot.priority, weight)
        return self._pull(torch.empty(0) if gradient is None else gradient._indices())

    def mark(self, stale: bool) -> None:
        self._stale_at = self._slot.parameter._version if stale else None

    def _is_stale(self, module: torch.nn.Module) -> bool:
        # Values that the caller has loaded since are not to be overwritten.
        parameter = self._slot.parameter
        return module.weight is parameter and self._stale_at == parameter._version

    def _pull(self, wanted: torch.Tensor) -> Future[None]:
        values = self._slot.parameter.data
        ids = wanted.unique().long()
        rows = values.new_empty(len(ids), *values.shape[1:])
        pull = self._kv.row_sparse_pull_async(
            self._slot.key, rows, self._slot.priority, row_ids=ids
        )

        def place() -> None:
            values.index_copy_(0, ids.to(values.device), rows)

        return Future([pull], place)

    def _before_forward(self, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        if self._is_stale(module):
            self._pull(args[0] if args else kwargs["input"]).wait()

    def _before_state_dict(self, module: torch.nn.Module, *_: Any, **__: Any) -> None:
        if self._is_stale(module):
            self._kv.pull(self._slot.key, self._slot.parameter.data)
            self.mark(stale=False)


class _Hook:
    """Does not keep the optimizer alive, and does nothing in a copied or pickled model."""

    def __init__(self, method: Callable[..., None] | None = None) -> None:
        self._method = None if method is None else weakref.WeakMethod(method)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if self._method and (method := self._method()):
            method(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()
