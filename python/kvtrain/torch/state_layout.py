"""The servers' optimizer state as the entries of a torch optimizer's `state_dict`, and back."""

from typing import Any, TypeAlias

import numpy as np
import torch

from kvtrain import optim
from kvtrain.key_state import OptimizerState

Entry: TypeAlias = dict[str, Any]


def array_names(settings: optim.Optimizer) -> list[str]:
    """Torch's names for the optimizer's arrays, in the order in which the servers keep them."""
    if isinstance(settings, optim.SGD):
        return ["momentum_buffer"] * bool(settings.momentum)
    if isinstance(settings, optim.Adam):
        return ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * settings.amsgrad
    if isinstance(settings, optim.RMSprop):
        momentum = ["momentum_buffer"] * bool(settings.momentum)
        return ["square_avg"] + ["grad_avg"] * settings.centered + momentum
    return ["sum"] if isinstance(settings, optim.Adagrad) else ["z", "n"]


def parameter_entry(
    state: OptimizerState | None, settings: optim.Optimizer, parameter: torch.Tensor, sparse: bool
) -> Entry:
    """Empty before the first step, but for Adagrad's. A 16-bit parameter's arrays are float32."""
    names = array_names(settings)
    wide = torch.promote_types(parameter.dtype, torch.float32)
    per_name = parameter[0].numel() if sparse and len(parameter) else 1
    if state and state.values.shape[int(sparse)] != len(names) * per_name:
        state = None  # The settings have changed, and the next step starts anew.
    if not (state or isinstance(settings, optim.Adagrad)):
        return {}
    if state and not sparse:
        arrays = torch.from_numpy(state.values)
    else:
        arrays = torch.zeros(len(names), *parameter.shape, dtype=wide, device="cpu")
    if state and sparse:
        rows = torch.from_numpy(state.values).view(len(state.ids), len(names), *parameter.shape[1:])
        arrays[:, torch.from_numpy(state.ids)] = rows.transpose(0, 1)
    arrays = (arrays + _offset(settings)).to(parameter.device)
    entry: Entry = {name: array.clone() for name, array in zip(names, arrays, strict=True)}
    if isinstance(settings, optim.SGD):
        return entry
    return {"step": torch.tensor(float(state.steps if state else 0)), **entry}


def parameter_state(
    entry: Entry, settings: optim.Optimizer, parameter: torch.Tensor, sparse: bool
) -> OptimizerState | None:
    names = array_names(settings)
    if not (names and has_steps(entry)):
        return None
    arrays = torch.stack([_array(entry, name, parameter.shape) for name in names])
    arrays -= _offset(settings)
    ids = torch.empty(0, dtype=torch.int64)
    if sparse:
        rows = arrays.transpose(0, 1).flatten(1)
        ids = rows.any(dim=1).nonzero()[:, 0]
        arrays = rows[ids]
    return OptimizerState(int(entry.get("step", 1)), ids.numpy(), arrays.numpy())


def table_entry(state: OptimizerState | None, settings: optim.Optimizer, dim: int) -> Entry:
    """Each array has a row for each id.

    A torch optimizer casts what it loads to its parameter's type. So the ids are kept as 8 bytes
    each, which every type holds exactly.
    """
    names, width = array_names(settings), _row_width(settings, dim)
    if not state or state.values.shape[1] != len(names) * width:
        return {"step": torch.tensor(0.0)}
    arrays = torch.from_numpy(state.values).view(len(state.ids), len(names), width)
    return {
        "step": torch.tensor(float(state.steps)),
        "id_bytes": torch.from_numpy(state.ids.view(np.uint8).reshape(-1, 8)),
        **{name: arrays[:, i] + _offset(settings) for i, name in enumerate(names)},
    }


def table_state(entry: Entry, settings: optim.Optimizer, dim: int) -> OptimizerState | None:
    names = array_names(settings)
    if not (names and has_steps(entry)):
        return None
    if "id_bytes" not in entry:
        raise ValueError("its state is not a table's")
    ids = entry["id_bytes"].to("cpu", torch.uint8).contiguous().numpy().reshape(-1).view(np.int64)
    arrays = [_array(entry, name, (len(ids), _row_width(settings, dim))) for name in names]
    rows = torch.cat(arrays, dim=1) - _offset(settings)
    return OptimizerState(int(entry["step"]), ids, rows.numpy())


def under(entry: Entry, prefix: str) -> Entry:
    """The part of a collection's entry that is one table's."""
    if not prefix or not has_steps(entry):
        return entry
    if prefix + "step" not in entry:
        raise ValueError("its state has no such table")
    return {
        name.removeprefix(prefix): each for name, each in entry.items() if name.startswith(prefix)
    }


def has_steps(entry: Entry) -> bool:
    """Adagrad makes its state before the first step, and SGD's has no count."""
    return any(each is not None for each in entry.values()) and bool(entry.get("step", 1) != 0)


def _row_width(settings: optim.Optimizer, dim: int) -> int:
    return 1 if isinstance(settings, optim.RowAdagrad) else dim


def _offset(settings: optim.Optimizer) -> float:
    """The servers' sums of squares start from 0, and add this when they are used."""
    return settings.initial_accumulator_value if isinstance(settings, optim.Adagrad) else 0.0


def _array(entry: Entry, name: str, shape: tuple[int, ...]) -> torch.Tensor:
    if not isinstance(array := entry.get(name), torch.Tensor):
        raise ValueError(f"its state has no {name}, so it is another optimizer's")
    if array.shape != shape:
        raise ValueError(f"its {name} has shape {tuple(array.shape)}, not {tuple(shape)}")
    return array.detach().to_dense().to("cpu", torch.promote_types(array.dtype, torch.float32))
