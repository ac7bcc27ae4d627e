"""A worker's gradient for one round of a module's tables."""

from typing import Any

import numpy as np

from kvtrain import gpu
from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.torch.contribution import Contribution
from kvtrain.torch.table_module import TableModule
from kvtrain.values import borrow


class TableContribution(Contribution):
    """Takes the gradient that `module` holds, and sends it along the routes of its lookup."""

    def __init__(self, kv: KVStore, module: TableModule, weight: float) -> None:
        super().__init__(kv, module.name, None, weight)
        self._collection = module.collection
        self._round_weight = weight
        gradient = module.take_gradient()
        self._rows = gradient if weight else None

    def measure(self) -> Future[float]:
        if self._rows and not self.is_staged:
            self._collection.stage(*self._on_host())
            self.is_staged = True
        square = np.zeros(1)
        out = borrow(square, "the norm", writable=True)
        pending = self._collection.measure_staged(out, self._round_weight, self.scale)
        return Future([pending], lambda: float(square[0]))

    def push(self) -> None:
        if self.is_staged:
            self._collection.push_staged(self._round_weight, self.scale)
        elif self._rows:
            self._collection.push(*self._on_host(), self._round_weight)
        else:
            self._collection.push_nothing(self._round_weight)

    def _on_host(self) -> tuple[Any, Any]:
        assert self._rows
        (values,) = gpu.to_host([self._rows.values.float()])
        return self._rows.lookup.planned, values.numpy(force=True).ravel()
