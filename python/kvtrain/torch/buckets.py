"""Collects gradients as the backward pass yields them, so that one native call serves many."""

import torch

from kvtrain import _core
from kvtrain.calls import Call
from kvtrain.store import KVStore
from kvtrain.torch.checksums import in_memory_order, start_checksums
from kvtrain.torch.gradient_edits import GradientRecord

# On the host, a bucket is read while the cache still holds it.
_HOST_BUCKET_BYTES = 1 << 20
# On a GPU each bucket that leaves costs a wait, so a backward pass fills only this many.
_GPU_BUCKETS = 3


class Buckets:
    """Takes each gradient's checksum, and stages it if asked to, by the end of the pass."""

    def __init__(self, kv: KVStore) -> None:
        self._kv = kv
        # Of all gradients that one backward pass may stage.
        self.total_bytes = 0
        self._open: list[tuple[GradientRecord, _core.Array, Call | None]] = []
        self._fullness = 0.0
        # The backward pass at whose end a flush is due.
        self._pass = -1

    def add(self, record: GradientRecord, gradient: torch.Tensor, stage: Call | None) -> None:
        self._open.append((record, in_memory_order(gradient), stage))
        size = 0 if gradient.is_sparse else gradient.nbytes
        if gradient.is_cpu:
            self._fullness += size / _HOST_BUCKET_BYTES
        elif stage:
            self._fullness += size * _GPU_BUCKETS / (self.total_bytes + 1)
        this_pass = torch._C._current_graph_task_id()
        if self._fullness >= 1 or this_pass < 0:
            self.flush()
        elif this_pass != self._pass:
            self._pass = this_pass
            torch.autograd.Variable._execution_engine.queue_callback(self.flush)

    def flush(self) -> None:
        bucket, self._open, self._fullness = self._open, [], 0.0
        sums = start_checksums([array for _, array, _ in bucket])
        for (record, _, _), checksum in zip(bucket, sums, strict=True):
            record.checksum = checksum
        if calls := [call for _, _, call in bucket if call]:
            _core.submit(self._kv._native, calls, blocks=False)

    def clear(self) -> None:
        """Drops what a backward pass that failed has left."""
        self._open, self._fullness = [], 0.0
