"""Lets DistributedDataParallel average its gradients through the store."""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed import GradBucket  # type: ignore[attr-defined]

from kvtrain import compression as codecs
from kvtrain.checkpoints import Saved, Tensors
from kvtrain.future import Future
from kvtrain.store import KVStore
from kvtrain.torch import packing
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.contribution import Contribution, Exchange
from kvtrain.torch.mean_keys import check_synchronous, declare_mean, mean_of_rows
from kvtrain.torch.norms import all_finite

_key_numbers = weakref.WeakKeyDictionary[KVStore, Iterator[int]]()
_hook_numbers = weakref.WeakKeyDictionary[KVStore, Iterator[int]]()


class HookState:
    """Gives each parameter a key of its own, so that residuals outlive DDP's buckets.

    `kv.save` keeps the residuals, and so does `state_dict`. They are each worker's own.
    """

    has_stepped = False
    admits_workers = False

    def __init__(self, kv: KVStore, compression: codecs.Compression) -> None:
        check_synchronous(kv, "comm_hook")
        compression = compression or kv._compression
        self._has_residuals = codecs.has_residuals(compression)
        self._kv = kv
        self._compression = compression
        self._collectives = Collectives(kv)
        self._numbers = _key_numbers.setdefault(kv, itertools.count())
        self._keys: dict[torch.Tensor, str] = {}
        self._under_way: list[tuple[Future[Any], torch.futures.Future[torch.Tensor]]] = []
        # In the order of the keys, which DDP shows only in the first backward pass.
        self._loaded: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        if self._has_residuals:
            number = next(_hook_numbers.setdefault(kv, itertools.count()))
            kv._checkpoint_hooks.add(f"kvtrain/ddp/{number}", self)

    def state_dict(self) -> dict[str, Any]:
        residuals = dict(self._loaded)
        for index, key in self._dense_keys():
            worker, server = self._kv._native.residuals(key)
            residuals[index] = torch.from_numpy(worker), torch.from_numpy(server)
        return {"rank": self._kv.rank, "residuals": residuals}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Another rank's residuals would be sent twice, so with those this worker has none."""
        self._loaded = dict(state_dict["residuals"]) if state_dict["rank"] == self._kv.rank else {}
        for index, key in self._dense_keys():
            self._place_residuals(index, key)

    def saved(self) -> Saved:
        return Saved({}, packing.to_text(self.state_dict()), [])

    def loaded(
        self, tensors: Tensors, rest: str | None, optimizer_state: bool, strict: bool
    ) -> None:
        has_state = optimizer_state and not self._kv._awaits_admission
        empty = {"rank": self._kv.rank, "residuals": {}}
        self.load_state_dict(packing.from_text(rest) if rest and has_state else empty)

    def average(self, bucket: GradBucket, *shard: Any) -> torch.futures.Future[torch.Tensor]:
        # FSDP calls its hook with a flat gradient, and perhaps with the shard to reduce it to.
        if isinstance(bucket, torch.Tensor):
            raise TypeError("comm_hook is for DistributedDataParallel, and cannot serve FSDP")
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
        pairs = [
            (Contribution(self._kv, key, gradient, 1.0, bucket.index()), gradient)
            for key, gradient in zip(keys, gradients, strict=True)
        ]
        means = Exchange(self._kv, pairs)

        def finish() -> torch.Tensor:
            # DDP may read the bucket on another stream than the one that it was filled on.
            means.wait(blocks=True)
            return buffer

        return Future([], finish)

    def _key(self, parameter: torch.Tensor, buffer: torch.Tensor) -> str:
        if parameter not in self._keys:
            # DDP shows all workers the parameters in the same order.
            key = self._keys[parameter] = f"kvtrain/ddp/{next(self._numbers)}"
            like = buffer if buffer.is_sparse else buffer[: parameter.numel()]
            declare_mean(self._kv, key, like, self._compression, buffer.is_sparse)
            if (index := len(self._keys) - 1) in self._loaded:
                self._place_residuals(index, key)
        return self._keys[parameter]

    def _dense_keys(self) -> Iterator[tuple[int, str]]:
        """Those that may have residuals."""
        for index, key in enumerate(self._keys.values()):
            declared = self._kv._keys[key]
            if declared.layout == "dense" and declared.form.dtype != "float64":
                yield index, key

    def _place_residuals(self, index: int, key: str) -> None:
        worker, server = self._loaded.pop(index, (torch.empty(0), torch.empty(0)))
        self._kv._native.set_residuals(key, worker.cpu().numpy(), server.cpu().numpy())


def comm_hook(
    kv: KVStore, compression: codecs.Compression = None
) -> tuple[HookState, Callable[[HookState, GradBucket], torch.futures.Future[torch.Tensor]]]:
    """Makes `DistributedDataParallel` all-reduce its gradients through the store.

    Use it as `ddp_model.register_comm_hook(*comm_hook(kv, "2bit-auto"))`. It returns the hook's
    state and then the hook. The state's `state_dict` and `load_state_dict` save and restore this
    worker's error feedback.

    Args:
        kv: A synchronous store with the same workers as the model's process group.
        compression: The gradient compression, as in `KVStore.set_gradient_compression`. The default
            is the store's.
    """
    return HookState(kv, compression), HookState.average
