"""Predictions from a model that `kvtrain train` made."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from kvtrain.cells import columns_of
from kvtrain.keys import Key, name_of
from kvtrain.values import Value, as_ids


class Predictor:
    """One version of a trained model, which answers as `kvtrain predict` does, in this process.

    It needs no servers. Tables are mapped, so only the rows that are looked up take memory. Any
    number of threads may call it at once. For a newer version of a running job, make a new one.

    A model that was trained on a table takes a pandas or Polars DataFrame, an Arrow table, a dict
    of columns, or a list with a dict for each row. Names match in any case, and other columns are
    ignored. `None` and NaN are missing values, and a cell may be a time or a list.

    A model that was trained on LibSVM data takes a list with a dict of ids and values for each
    example, and one that was trained on images an array of uint8.

    Args:
        path: A job folder, a `model.safetensors` or a checkpoint, also on S3. Of a job that has
            exported no model yet, it takes the newest checkpoint that is intact. A PyTorch model
            offers only `lookup`; to run it, see `kvtrain.torch.load_export`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Imported late, since it loads a BLAS of its own.
        from kvtrain import _predict

        self._native = _predict.Predictor(os.fspath(path))

    @property
    def version(self) -> int:
        """The number of the checkpoint that has these values, or 0 for a model's file alone."""
        return self._native.version()

    @property
    def classes(self) -> list[str]:
        """The labels, as the training data spelled them. Empty for regression."""
        return self._native.classes()

    @property
    def columns(self) -> list[str]:
        """The columns that the model reads, in lower case. Empty for LibSVM data and images."""
        return self._native.columns()

    @property
    def tables(self) -> dict[str, int]:
        """The embedding tables, each with the number of values in its rows."""
        return self._native.tables()

    def predict(self, data: Any) -> npt.NDArray[Any]:
        """Returns each example's most probable class, or for regression its value."""
        if classes := self.classes:
            return np.asarray(np.array(classes)[self.predict_proba(data).argmax(axis=1)])
        return self._outputs(data)

    def predict_proba(self, data: Any) -> npt.NDArray[np.float64]:
        """Returns a row for each example, with the probability of each of `classes`."""
        if not (classes := self.classes):
            raise ValueError("the model has no classes, and so no probabilities; use predict")
        return self._outputs(data).reshape(-1, len(classes))

    def lookup(self, table: Key, ids: Value) -> npt.NDArray[np.float32]:
        """Returns rows of a table, as `ids.shape + (dim,)`. An id that has no row gets zeros."""
        name, tables = name_of(table), self.tables
        if name not in tables:
            raise KeyError(f"the model has no table {name!r}, only {list(tables)}")
        bits = as_ids(ids, f"table {name!r}")
        return self._native.lookup(name, bits.reshape(-1)).reshape(*bits.shape, tables[name])

    def _outputs(self, data: Any) -> npt.NDArray[np.float64]:
        if names := self.columns:
            return self._native.predict_columns(columns_of(data, names, self._native.find_column))
        if isinstance(data, list | tuple) and all(isinstance(each, Mapping) for each in data):
            examples = [_features(each, f"example {at}") for at, each in enumerate(data)]
            return self._native.predict_features(examples) if examples else np.empty(0)
        if (pixels := np.asarray(data)).dtype != np.uint8:
            raise TypeError(
                "the model has no columns, so it takes dicts of ids and values, or images of "
                f"uint8; these values are {pixels.dtype}"
            )
        return self._native.predict_images(pixels.ravel())


def _features(example: Mapping[int, float], label: str) -> list[tuple[int, float]]:
    ids = as_ids(list(example), label).tolist()
    return list(zip(ids, map(float, example.values()), strict=True))
