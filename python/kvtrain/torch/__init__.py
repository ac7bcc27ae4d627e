"""Data-parallel PyTorch training on a parameter server. It needs kvtrain's `torch` extra."""

from kvtrain.torch.collection import EmbeddingBagCollection, EmbeddingCollection
from kvtrain.torch.embedding import Embedding, EmbeddingBag
from kvtrain.torch.hook import comm_hook
from kvtrain.torch.inference import load_export
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.trainer import Trainer

__all__ = [
    "DistributedOptimizer",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "Trainer",
    "comm_hook",
    "load_export",
]
