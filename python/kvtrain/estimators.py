"""scikit-learn estimators that train as `kvtrain train` does, and have the same model file.

They are also `kvtrain.Classifier` and `kvtrain.Regressor`, and need the extra `kvtrain[sklearn]`.
"""

import csv
import io
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from kvtrain import arrow_tables, program
from kvtrain.predictor import Predictor

__all__ = ["Classifier", "Estimator", "Regressor"]

_Self = TypeVar("_Self", bound="Estimator")
_PARAMETERS = (
    "model",
    "epochs",
    "batch_size",
    "lr",
    "embedding_dim",
    "workers",
    "servers",
    "device",
)


class _ModelFile:
    """The bytes of a `model.safetensors`, which can be pickled."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
            file.write(content)
            file.flush()
            self.predictor = Predictor(file.name)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return _ModelFile, (self.content,)


class Estimator(BaseEstimator):
    """What `Classifier` and `Regressor` share.

    `X` is a pandas or Polars DataFrame, an Arrow table or a 2D array. Its columns need no
    preparation: they may hold numbers, text, categories, times and lists, with missing values. An
    argument that is `None` has the default of `kvtrain train`'s flag of that name.

    After `fit`, `summary_` is the run's `summary.json` and `report_` the text of its `report.html`.

    Args:
        model: `"dcn"`, `"deepfm"`, `"dlrm"`, `"fm"` or `"linear"`.
        epochs: By default it holds out some rows, and stops when their loss no longer falls.
        batch_size: For each worker.
        lr: The learning rate.
        embedding_dim: The number of factors of each id.
        text: Columns that hold codes, however they look. Categorical columns do anyway.
        workers: Trains on a cluster of this many local processes.
        servers: The number of that cluster's servers.
        device: `"cpu"` or `"cuda"`.
        flags: Any others of `kvtrain train`, such as `["--valid-after=day=2024-06-30"]`.
        random_state: The seed.
        verbose: Whether to print the columns and each epoch. By default it does in a notebook.
    """

    _task: str

    def __init__(
        self,
        *,
        model: str | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        embedding_dim: int | None = None,
        text: Sequence[str] = (),
        workers: int | None = None,
        servers: int | None = None,
        device: str | None = None,
        flags: Sequence[str] = (),
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool | None = None,
    ) -> None:
        self.model = model
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.embedding_dim = embedding_dim
        self.text = text
        self.workers = workers
        self.servers = servers
        self.device = device
        self.flags = flags
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self: _Self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        eval_set: tuple[Any, Any] | None = None,
    ) -> _Self:
        """Trains a new model.

        Args:
            X: The features.
            y: The labels.
            sample_weight: How much each row counts.
            eval_set: Features and labels that choose the best epoch, in place of held-out rows.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        # A fit that fails must not leave the last model with this one's classes.
        self.__dict__.pop("_file", None)
        table = self._table(X, reset=True)
        label = _unused_name(getattr(y, "name", None), table.column_names)
        tables = {"train": _with_column(table, label, self._labels(y, reset=True))}
        if eval_set is not None:
            valid = self._table(eval_set[0], reset=False)
            tables["valid"] = _with_column(valid, label, self._labels(eval_set[1], reset=False))
        arguments = [f"--label={label}", *self._arguments(table)]
        if sample_weight is not None:
            weights = {"train": column_or_1d(sample_weight, dtype=float)}
            column = _unused_name("weight", tables["train"].column_names)
            for name, each in tables.items():
                tables[name] = _with_column(each, column, weights.get(name, np.ones(len(each))))
            arguments.append(f"--weight={column}")
        self._train(tables, arguments)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as one file, which `kvtrain predict`, `evaluate` and `serve` take."""
        check_is_fitted(self)
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
            Path(folder, "model").write_bytes(self._file.content)
            os.replace(Path(folder, "model"), path)

    @classmethod
    def load(cls: type[_Self], path: str | os.PathLike[str]) -> _Self:
        """Reads a file from `save`, or the model in a job folder of `kvtrain train`.

        The file has its classes as text. Those that look like numbers or bools come back as such.
        """
        path = Path(path)
        file = _ModelFile((path / "model.safetensors" if path.is_dir() else path).read_bytes())
        if not file.predictor.columns or bool(file.predictor.classes) != (cls._task == "classify"):
            raise ValueError(f"{path} is not the model of a {cls.__name__}")
        estimator = cls()
        estimator._take(file)
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_file")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _labels(self, y: Any, reset: bool) -> npt.NDArray[Any]:
        """The cells of the label's column."""
        raise NotImplementedError

    def _take(self, file: _ModelFile) -> None:
        self._file = file

    def _table(self, X: Any, reset: bool) -> Any:
        """A frame's columns are found by name, and an array's by their place."""
        is_frame = arrow_tables.is_frame(X)
        names = arrow_tables.names_of(X) if is_frame else []
        if names and all(isinstance(name, str) for name in names):
            if reset:
                self.feature_names_in_ = np.array(names, object)
                self.n_features_in_ = len(names)
            was_numbered = hasattr(self, "n_features_in_") and not hasattr(
                self, "feature_names_in_"
            )
            if not was_numbered:
                return arrow_tables.as_table(X, names)
        X = validate_data(
            self, X, reset=reset, skip_check_array=is_frame, dtype=None, ensure_all_finite=False
        )
        numbered = [f"x{index}" for index in range(X.shape[1])]
        return arrow_tables.as_table(X, list(getattr(self, "feature_names_in_", numbered)))

    def _arguments(self, table: Any) -> list[str]:
        seed = self.random_state
        if not isinstance(seed, int):
            seed = check_random_state(seed).randint(2**31)
        values = {name.replace("_", "-"): getattr(self, name) for name in _PARAMETERS}
        values |= {"task": self._task, "seed": seed}
        named = [self.text] if isinstance(self.text, str) else self.text
        if codes := sorted({*named, *arrow_tables.categories_of(table)}):
            line = io.StringIO()
            csv.writer(line, lineterminator="").writerow(codes)
            values["text"] = line.getvalue()
        own = [f"--{name}={value}" for name, value in values.items() if value is not None]
        return [*own, *self.flags]

    def _train(self, tables: dict[str, Any], arguments: list[str]) -> None:
        verbose = "ipykernel" in sys.modules if self.verbose is None else self.verbose
        with tempfile.TemporaryDirectory(prefix="kvtrain-") as folder:
            for name, table in tables.items():
                arrow_tables.write(table, f"{folder}/{name}")
                arguments.append(f"--{name}={folder}/{name}")
            job = Path(folder, "run")
            program.run(["train", *arguments, f"--job-dir={job}"], verbose)
            self.summary_ = json.loads((job / "summary.json").read_text(encoding="utf-8"))
            self.report_ = (job / "report.html").read_text(encoding="utf-8")
            self._take(_ModelFile((job / "model.safetensors").read_bytes()))


class Classifier(ClassifierMixin, Estimator):
    """Predicts one of two or more classes. See `Estimator` for its arguments and other methods."""

    _task = "classify"

    def predict(self, X: Any) -> npt.NDArray[Any]:
        """Returns each row's most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any) -> npt.NDArray[np.float64]:
        """Returns a row for each of `X`'s, with the probability of each of `classes_`."""
        check_is_fitted(self)
        return self._file.predictor.predict_proba(self._table(X, reset=False))[:, self._outputs]

    def _labels(self, y: Any, reset: bool) -> npt.NDArray[Any]:
        y = _as_vector(y, dtype=None)
        check_classification_targets(y)
        if reset:
            self.classes_ = np.unique(y)
            if len(self.classes_) < 2:
                raise ValueError("y has only one class")
        return np.asarray(y, str)

    def _take(self, file: _ModelFile) -> None:
        theirs = file.predictor.classes
        if hasattr(self, "classes_"):
            own = [name.strip() for name in self.classes_.astype(str)]
            if sorted(own) != sorted(theirs):
                raise ValueError(
                    f"the model has only the classes {theirs}; rename those that differ only in "
                    "case or form, and have each in the training rows"
                )
            self._outputs = np.array([theirs.index(name) for name in own])
        else:
            self.classes_, self._outputs = np.unique(_typed(theirs), return_index=True)
        super()._take(file)


class Regressor(RegressorMixin, Estimator):
    """Predicts an amount, by squared error. See `Estimator` for its arguments and other methods."""

    _task = "regress"

    def predict(self, X: Any) -> npt.NDArray[np.float64]:
        """Returns each row's amount."""
        check_is_fitted(self)
        return self._file.predictor.predict(self._table(X, reset=False))

    def _labels(self, y: Any, reset: bool) -> npt.NDArray[Any]:
        return _as_vector(y, dtype=float)


def _as_vector(y: Any, dtype: type | None) -> npt.NDArray[Any]:
    return np.asarray(
        column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)
    )


def _with_column(table: Any, name: str, values: npt.NDArray[Any]) -> Any:
    check_consistent_length(range(len(table)), values)
    return table.append_column(name, [values])


def _unused_name(wanted: Any, names: Sequence[str]) -> str:
    name = wanted if isinstance(wanted, str) and wanted.strip() else "label"
    taken = {each.strip().casefold() for each in names}
    while name.strip().casefold() in taken:
        name += "_"
    return name


def _typed(classes: list[str]) -> npt.NDArray[Any]:
    if sorted(classes) == ["False", "True"]:
        return np.array([name == "True" for name in classes])
    # A code such as "007" is not how a number is written, and stays text.
    if all(re.fullmatch(r"0|-?[1-9][0-9]*", name) for name in classes):
        return np.array(list(map(int, classes)))
    if all(re.fullmatch(r"-?(0|[1-9][0-9]*)(\.0)?", name) for name in classes):
        return np.array(classes, float)
    return np.array(classes)
