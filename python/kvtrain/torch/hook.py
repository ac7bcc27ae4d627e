"""Lets DistributedDataParallel average its gradients through the store."""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed import GradBucket  # type: ignore[attr-defined]

from kvtrain import compression as codecs
from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.mean_keys import all_finite, check_synchronous, declare_mean, mean_of_rows

_key_numbers = weakref.WeakKeyDictionary[KVStore, Iterator[int]]()


class HookState:
    """Gives each parameter a key of its own, so that residuals outlive DDP's buckets."""

    def __init__(self, kv: KVStore, compression: codecs.Compression) -> None:
        check_synchronous(kv, "comm_hook")
        self._has_residuals = codecs.name_of(compression).startswith("2bit")
        self._kv = kv
        self._compression = compression
        self._collectives = Collectives(kv)
        self._numbers = _key_numbers.setdefault(kv, itertools.count())
        self._keys: dict[torch.Tensor, str] = {}
        self._under_way: list[tuple[Future[Any], torch.futures.Future[torch.Tensor]]] = []

    def average(self, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
        result: torch.futures.Future[torch.Tensor] = torch.futures.Future()
        self._under_way.append((self._start(bucket), result))
        # Waiting here, and not on another thread, lets errors and Ctrl-C reach backward()'s caller.
        if bucket.is_last():
            under_way, self._under_way = self._under_way, []
            means = [mean.wait() for mean, _ in under_way]
            # Loss scaling will skip this step, so none of it may reach later ones.
            if self._has_residuals and not all_finite(means):
                self._kv.drop_residuals(list(self._keys.values()))
            for mean, (_, promised) in zip(means, under_way, strict=True):
                promised.set_result(mean)
        return result

    def _start(self, bucket: GradBucket) -> Future[torch.Tensor]:
        buffer = bucket.buffer()
        keys = [self._key(parameter, buffer) for parameter in bucket.parameters()]
        if buffer.is_sparse:
            mean = mean_of_rows(self._collectives, keys[0], buffer, buffer, weight=1)
            return Future([], lambda: mean)
        gradients = [gradient.view(-1) for gradient in bucket.gradients()]
        means = self._kv.pushpull_async(keys, gradients, priority=bucket.index(), weight=1)
        return Future([means], lambda: buffer)

    def _key(self, parameter: torch.Tensor, buffer: torch.Tensor) -> str:
        if parameter not in self._keys:
            # DDP shows all workers the parameters in the same order.
            key = self._keys[parameter] = f"kvtrain/ddp/{next(self._numbers)}"
            like = buffer if buffer.is_sparse else buffer[: parameter.numel()]
            declare_mean(self._kv, key, like, self._compression, buffer.is_sparse)
        return self._keys[parameter]


def comm_hook(
    kv: KVStore, compression: codecs.Compression = None
) -> tuple[HookState, Callable[[HookState, GradBucket], torch.futures.Future[torch.Tensor]]]:
    """The arguments for `DistributedDataParallel.register_comm_hook`, which then gets the mean.

    Args:
        kv: A store with the same workers as the model's process group.
        compression: As for `KVStore.set_gradient_compression`.
    """
    return HookState(kv, compression), HookState.average
