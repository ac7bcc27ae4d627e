"""A table as two entries of a `state_dict`: `ids` and `rows`."""

import contextlib
import contextvars
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from kvtrain.tensors import check_dense

_left_out = contextvars.ContextVar("tables_left_out", default=False)


@contextlib.contextmanager
def tables_left_out() -> Iterator[None]:
    """Within it, models' and optimizers' state dicts hold and take only what is on this worker."""
    token = _left_out.set(True)
    try:
        yield
    finally:
        _left_out.reset(token)


def are_tables_left_out() -> bool:
    return _left_out.get()


def find(own: Mapping[str, Any], path: str, table: str) -> tuple[list[str], Mapping[str, Any]]:
    """The keys of a table's ids, rows and any scales, and the state dict to look for them in."""
    source = own
    if path + "ids" not in own and path + "rows" not in own:
        whole = _whole_state_dict()
        if f"{table}.ids" in whole and f"{table}.rows" in whole:
            path, source = f"{table}.", whole
    is_int8 = getattr(source.get(path + "rows"), "dtype", None) in (torch.int8, np.int8)
    return [path + "ids", path + "rows", *([path + "scales"] if is_int8 else [])], source


def _whole_state_dict() -> Mapping[str, Any]:
    """What the `load_state_dict` under way was given.

    Torch shows a module only the entries under its own path, and an exported model has each table
    under the table's name instead.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not torch.nn.Module.load_state_dict.__code__:
        frame = frame.f_back
    return frame.f_locals["state_dict"] if frame else {}


def checked(dim: int, ids: Any, rows: Any, scales: Any = None) -> tuple[torch.Tensor, torch.Tensor]:
    """As int64 and float32, on the host. An export's int8 rows have a scale each."""
    for what, each in (("ids", ids), ("rows", rows)):
        if isinstance(each, torch.Tensor):
            check_dense(each, f"a table's {what}")
    ids, rows = torch.as_tensor(ids).cpu(), torch.as_tensor(rows).detach().cpu()
    if ids.dtype not in (torch.int64, torch.uint64, torch.int32) or ids.dim() != 1:
        raise ValueError(f"its ids must be a vector of integers, not {ids.dim()}-D {ids.dtype}")
    if rows.shape != (len(ids), dim):
        raise ValueError(f"its rows have shape {tuple(rows.shape)}, not {(len(ids), dim)}")
    ids = ids.view(torch.int64) if ids.dtype == torch.uint64 else ids.long()
    if len(ids.unique()) < len(ids):
        raise ValueError("it has an id twice")
    if scales is None:
        return ids, rows.float()
    scales = torch.as_tensor(scales).cpu().float()
    if scales.shape != ids.shape:
        raise ValueError(f"its scales have shape {tuple(scales.shape)}, not {tuple(ids.shape)}")
    return ids, rows * scales[:, None]
