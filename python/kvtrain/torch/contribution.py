"""A worker's gradient for one key's round."""

from typing import Any

import numpy as np
import torch

from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.values import Value, borrow


class Contribution:
    """A gradient whose norm may be measured any number of times before it is pushed, once."""

    def __init__(
        self, kv: KVStore, key: str, gradient: Value | None, weight: float, priority: int = 0
    ) -> None:
        self._kv = kv
        self._key = key
        self._gradient = gradient if weight else None
        self._weight = weight
        self._priority = priority
        self.is_staged = False
        # The servers multiply a staged gradient by this factor.
        self.scale = 1.0

    def measure(self) -> Future[float]:
        """The squared norm of the mean of all workers' gradients, in a round of its own."""
        native = self._kv._native
        gradient = None if self.is_staged else self._kv._keys[self._key].gradient(self._gradient)
        if isinstance(gradient, tuple):
            native.stage_rows(self._key, *gradient, self._priority)
        elif gradient is not None:
            native.stage(self._key, gradient, self._priority)
        self.is_staged = self._gradient is not None
        square = np.zeros(1)
        out = borrow(square, "the norm", writable=True)
        pending = native.measure_staged(self._key, out, self._weight, self.scale)
        return Future([pending], lambda: float(square[0]))

    def push(self) -> None:
        if self.is_staged:
            self._kv._native.push_staged(self._key, self._priority, self._weight, self.scale)
        else:
            self._kv.push(self._key, self._gradient, self._priority, self._weight)

    def pushpull(self, out: torch.Tensor) -> Future[Any]:
        if self.is_staged:
            return self._kv.pushpull_staged(
                self._key, out, self._priority, self._weight, self.scale
            )
        return self._kv.pushpull_async(self._key, self._gradient, out, self._priority, self._weight)
