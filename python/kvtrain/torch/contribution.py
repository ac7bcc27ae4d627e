"""A worker's gradients for the keys' rounds."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from kvtrain import _core
from kvtrain._core import Action
from kvtrain.calls import Call
from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.values import Value, as_output, borrow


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
        stage_all(self._kv, [self])
        square = np.zeros(1)
        out = borrow(square, "the norm", writable=True)
        pending = _core.submit(self._kv._native, [self._call(Action.measure_staged, None, out)])
        return Future([pending], lambda: float(square[0]))

    def push(self) -> None:
        if self.is_staged:
            _core.submit(self._kv._native, [self._call(Action.push_staged)])
        else:
            self._kv.push(self._key, self._gradient, self._priority, self._weight)

    def _call(
        self, action: Action, gradient: _core.Array | None = None, out: _core.Array | None = None
    ) -> Call:
        return Call(action, self._key, gradient, out, self._priority, self._weight, self.scale)


def stage_all(kv: KVStore, contributions: Iterable[Contribution]) -> None:
    """Sends those gradients that have not left yet, ahead of their pushes."""
    calls = []
    for each in contributions:
        gradient = None if each.is_staged else kv._keys[each._key].gradient(each._gradient)
        if isinstance(gradient, tuple):
            kv._native.stage_rows(each._key, *gradient, each._priority)
        elif gradient is not None:
            calls.append(each._call(Action.stage, gradient))
        each.is_staged = each._gradient is not None
    if calls:
        _core.submit(kv._native, calls, blocks=False)


class Exchange:
    """Pushes whole gradients, and pulls each key's new value into its tensor.

    It waits for no GPU: the tensors are read and written in the order of torch's current stream.
    With `is_step`, it takes checksums, and to save memory may wait for the first keys' rounds
    before it sends the last. So this worker must already have pushed to the step's other keys.
    """

    def __init__(
        self,
        kv: KVStore,
        pairs: Sequence[tuple[Contribution, torch.Tensor]],
        is_step: bool = False,
    ) -> None:
        calls, self._outputs = [], []
        for each, out in pairs:
            declared = kv._keys[each._key]
            gradient = None if each.is_staged else declared.gradient(each._gradient)
            assert not isinstance(gradient, tuple)
            self._outputs.append(output := as_output(out, declared.form))
            action = Action.pushpull_staged if each.is_staged else Action.pushpull
            calls.append(each._call(action, gradient, output.array))
        self._pending = _core.submit(kv._native, calls, False, is_step)

    def wait(self, blocks: bool = False) -> list[torch.Tensor]:
        """With `blocks`, it waits until the tensors are complete for every stream."""
        self._pending.wait(blocks)
        return [output.finish() for output in self._outputs]

    def checksums(self) -> list[int]:
        """After `wait`, those of the outputs. They are right only for tensors on the host."""
        return self._pending.checksums()
