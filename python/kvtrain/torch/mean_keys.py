"""Keys through which workers average gradients."""

import numpy as np
import torch

from kvtrain.compression import Compression
from kvtrain.store import KVStore
from kvtrain.torch.collectives import Collectives


def is_synchronous(kv: KVStore) -> bool:
    return kv.type in ("local", "dist_sync")


def check_synchronous(kv: KVStore, feature: str) -> None:
    if not is_synchronous(kv):
        raise ValueError(f"{feature} averages in synchronous rounds, so it cannot use {kv.type}")


def declare_mean(
    kv: KVStore, key: str, like: torch.Tensor, compression: Compression, row_sparse: bool
) -> None:
    zeros = torch.zeros(like.shape, dtype=like.dtype, device="cpu")
    kv.init(key, zeros, row_sparse=row_sparse, reduction=True)
    kv.set_gradient_compression(compression, keys=key)


def mean_of_rows(
    collectives: Collectives,
    key: str,
    gradient: torch.Tensor | None,
    like: torch.Tensor,
    weight: float,
) -> torch.Tensor:
    """The workers' weighted mean, as a sparse tensor with every row that any of them has."""
    kv = collectives.kv
    if gradient is not None:
        gradient = gradient.coalesce() if gradient.is_sparse else gradient.to_sparse(1)
    kv.push(key, gradient, weight=weight)
    own = b"" if gradient is None else gradient.indices().cpu().numpy().tobytes()
    ids = np.unique(np.frombuffer(collectives.concatenate("rows", own), np.int64))
    rows = torch.empty(len(ids), *like.shape[1:], dtype=like.dtype, device=like.device)
    kv.row_sparse_pull(key, out=rows, row_ids=ids)
    indices = torch.from_numpy(ids).to(like.device)[None]
    return torch.sparse_coo_tensor(
        indices, rows, like.shape, is_coalesced=True, check_invariants=False
    )
