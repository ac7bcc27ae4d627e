"""A parameter server for NumPy arrays and PyTorch tensors.

`create` connects a worker to its job and returns a `KVStore`, through which it pushes gradients and
pulls values. `kvtrain.torch` builds an optimizer, embedding modules and a trainer on that store.
`kvtrain.Classifier` and `kvtrain.Regressor` are those of `kvtrain.estimators`.
"""

from typing import TYPE_CHECKING, Any

from kvtrain import ops, optim
from kvtrain._core import __version__
from kvtrain.errors import (
    CheckpointError,
    ClosedError,
    Error,
    JobError,
    SaveAbortedError,
    ServerMemoryError,
    StalledError,
)
from kvtrain.future import Future
from kvtrain.predictor import Predictor
from kvtrain.start import create
from kvtrain.stats import Stats
from kvtrain.store import KVStore
from kvtrain.table import Table
from kvtrain.values import RowSparse

if TYPE_CHECKING:
    from kvtrain.estimators import Classifier as Classifier
    from kvtrain.estimators import Regressor as Regressor

__all__ = [
    "CheckpointError",
    "ClosedError",
    "Error",
    "Future",
    "JobError",
    "KVStore",
    "Predictor",
    "RowSparse",
    "SaveAbortedError",
    "ServerMemoryError",
    "StalledError",
    "Stats",
    "Table",
    "__version__",
    "create",
    "ops",
    "optim",
]


def __getattr__(name: str) -> Any:
    """The estimators are imported late, since scikit-learn is optional."""
    if name not in ("Classifier", "Regressor"):
        raise AttributeError(f"module 'kvtrain' has no attribute {name!r}")
    try:
        from kvtrain import estimators
    except ModuleNotFoundError as error:
        raise ImportError(f"kvtrain.{name} needs `pip install 'kvtrain[sklearn]'`") from error
    return getattr(estimators, name)
