"""Runs a trained model from its exported file, with no store."""

import os
from typing import NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt
import torch

from kvtrain import _core
from kvtrain.torch.export import TYPES, from_bytes, local_state
from kvtrain.torch.mapped_rows import MappedRows
from kvtrain.torch.names import plain_name
from kvtrain.torch.table_copy import TableCopy
from kvtrain.torch.table_entries import tables_left_out
from kvtrain.torch.table_module import TableModule

_Model = TypeVar("_Model", bound=torch.nn.Module)

_ROW_TYPES = ("F32", "BF16", "I8")


class _Mapped(NamedTuple):
    dtype: str
    shape: list[int]
    data: npt.NDArray[np.uint8]


def load_export(model: _Model, path: str | os.PathLike[str], *, strict: bool = True) -> _Model:
    """Gives `model` its trained values, so that it predicts with no servers and no optimizer.

    The model's tables then read their rows from the file, which is mapped, so only the rows that
    are looked up take memory. They are frozen, and the model is put in `eval()` mode. It can be
    copied, and saved with `torch.save`, which writes the rows too.

    Args:
        model: A model of the same shape as the one that was trained, compiled or not. Pass its
            embedding modules `None` in place of a store.
        path: A job folder or a `model.safetensors`, also on S3. The file may be replaced or removed
            afterwards, but must not be changed in place.
        strict: Whether it is an error if the file has tensors that the model lacks.

    Returns:
        `model`.

    Raises:
        ValueError: The file is missing or damaged, or does not fit the model, which is then
            unchanged.
    """
    file = _core.model_of(os.fspath(path))
    tensors = {name: _Mapped(*each) for name, each in _core.mapped_tensors(file).items()}
    unused = set(tensors)

    def take(name: str, shape: list[int], types: tuple[str, ...] = tuple(TYPES)) -> _Mapped:
        if (found := tensors.get(name)) is None:
            raise ValueError(f"{file}: it lacks the model's {name!r}")
        if found.shape != shape or found.dtype not in types:
            raise ValueError(
                f"{file}: its {name!r} is {found.dtype} of shape {tuple(found.shape)}, "
                f"which does not fit the model's shape {tuple(shape)}"
            )
        unused.discard(name)
        return found

    def take_table(module: TableModule, module_path: str, name: str) -> TableCopy:
        # An export has a table under its name, and a state_dict under its module's path.
        in_state_dict = plain_name(f"{module_path}.{module.entry_prefix(name)}").lstrip(".")
        prefix = in_state_dict if f"{in_state_dict}ids" in tensors else f"{name}."
        ids = tensors.get(prefix + "ids")
        count, dim = ids.shape[0] if ids and ids.shape else 0, module.tables[name].dim
        id_bytes = take(prefix + "ids", [count], ("I64",)).data
        signed = np.require(id_bytes.view(np.int64), requirements=["ALIGNED"])
        if not (signed[1:] > signed[:-1]).all():
            raise ValueError(f"{file}: the ids of table {name!r} are not in rising order")
        rows = take(prefix + "rows", [count, dim], _ROW_TYPES)
        scales = take(prefix + "scales", [count], ("F32",)) if rows.dtype == "I8" else None
        mapped = MappedRows(rows.data, TYPES[rows.dtype], dim, scales.data if scales else None)
        return TableCopy.without_store(name, dim, (torch.from_numpy(signed), mapped))

    tables = {
        module: [take_table(module, module_path, name) for name in module.tables]
        for module_path, module in model.named_modules()
        if isinstance(module, TableModule)
    }
    shapes = {name: list(value.shape) for name, value in local_state(model).items()}
    dense = {name: take(name, shape) for name, shape in shapes.items()}
    if strict and unused:
        raise ValueError(
            f"{file}: the model lacks {min(unused)!r}"
            + (f" and {len(unused) - 1} more of its tensors" if len(unused) > 1 else "")
            + "; pass strict=False to leave them out"
        )

    with tables_left_out():
        state = model.state_dict()
        state.update({name: from_bytes(*dense[plain_name(name)]) for name in state})
        model.load_state_dict(state)
    for module, own in tables.items():
        module.leave_store(own)
    return model.eval()
