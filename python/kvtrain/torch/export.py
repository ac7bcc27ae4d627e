"""A model as the tensors of `model.safetensors`."""

import base64
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from kvtrain import _core
from kvtrain.table import Table
from kvtrain.torch.names import plain_name
from kvtrain.torch.table_copy import TableCopy
from kvtrain.torch.table_entries import tables_left_out
from kvtrain.torch.table_module import TableModule

Exported = tuple[str, str, tuple[int, ...], npt.NDArray[np.uint8]]

_TYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint64: "U64",
    torch.uint32: "U32",
    torch.uint16: "U16",
    torch.uint8: "U8",
    torch.bool: "BOOL",
    torch.complex64: "C64",
}

TYPES = {name: dtype for dtype, name in _TYPE_NAMES.items()}


def is_exportable(value: Any) -> bool:
    return getattr(value, "dtype", None) in _TYPE_NAMES and not value.is_sparse


def check_exportable(model: torch.nn.Module, export_dtype: str) -> None:
    for name, value in local_state(model).items():
        if not is_exportable(value):
            raise TypeError(f"{name!r} in the model's state_dict is nothing that safetensors holds")
    if export_dtype not in ("fp32", "bf16", "int8"):
        raise ValueError(f'export_dtype must be "fp32", "bf16" or "int8", not {export_dtype!r}')
    if export_dtype != "fp32" and not _served_tables(model):
        raise ValueError("export_dtype is for tables, and the model has none")


def export(model: torch.nn.Module) -> tuple[list[Exported], list[_core.Table]]:
    """The uncompiled model's `state_dict`, and apart from it the tables that the servers hold."""
    tensors = local_state(model)
    for name, table in _tables(model).items():
        if not isinstance(table, Table):
            contents = table.contents()
            tensors[f"{name}.ids"] = torch.from_numpy(contents.ids)
            tensors[f"{name}.rows"] = torch.from_numpy(contents.rows)
    exported = [
        (name, _TYPE_NAMES[tensor.dtype], tuple(tensor.shape), _bytes_of(tensor))
        for name, tensor in tensors.items()
    ]
    return exported, _served_tables(model)


def as_entry(tensor: torch.Tensor) -> dict[str, Any]:
    """For the `tensors` of a checkpoint's extra."""
    text = base64.b64encode(_bytes_of(tensor).data).decode()
    return {"dtype": _TYPE_NAMES[tensor.dtype], "shape": list(tensor.shape), "base64": text}


def from_entry(entry: dict[str, Any]) -> torch.Tensor:
    raw = np.frombuffer(base64.b64decode(entry["base64"]), np.uint8)
    return from_bytes(entry["dtype"], entry["shape"], raw)


def from_bytes(dtype: str, shape: list[int], raw: npt.NDArray[np.uint8]) -> torch.Tensor:
    """A copy of a safetensors file's tensor."""
    tensor = torch.empty(shape, dtype=TYPES[dtype], device="cpu")
    if tensor.numel() > 0:
        tensor.view(-1).view(torch.uint8).numpy()[:] = raw
    return tensor


def _tables(model: torch.nn.Module) -> dict[str, Table | TableCopy]:
    """By name. A table that the servers hold takes the place of a frozen copy of it."""
    modules = [module for module in model.modules() if isinstance(module, TableModule)]
    modules.sort(key=lambda module: module.kv is not None)
    return {name: table for module in modules for name, table in module.tables.items()}


def _served_tables(model: torch.nn.Module) -> list[_core.Table]:
    return [table._native for table in _tables(model).values() if isinstance(table, Table)]


def local_state(model: torch.nn.Module) -> dict[str, Any]:
    with tables_left_out():
        return {plain_name(name): value for name, value in model.state_dict().items()}


def _bytes_of(tensor: torch.Tensor) -> npt.NDArray[np.uint8]:
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu").copy_(tensor.reshape(-1))
    return flat.view(torch.uint8).numpy()
