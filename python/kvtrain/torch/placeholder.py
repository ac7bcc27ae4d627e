"""The parameter that stands for a table among a model's."""

import re
from collections.abc import Callable
from typing import Any

import torch

# What copies, averages and manual updates are made of, with their in-place and foreach forms.
_NEEDS_VALUES = re.compile(
    r"clone|(deep)?copy|lerp|clamp|clip|addc(mul|div)|[ir]?(add|sub|mul|(true)?div)"
)
_ALIASES = {"detach", "to", "cpu", "cuda", "float", "double", "contiguous"}


class Placeholder(torch.Tensor):
    """A tensor with no values, which refuses what would silently leave the table's out."""

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "").removeprefix("_foreach_").strip("_")
        if _NEEDS_VALUES.fullmatch(name):
            raise RuntimeError(
                f"{name}() was called on touched_rows, which stands for a table whose rows are on "
                "the servers, so parameters() cannot copy, average or change them. Leave it out, "
                "and for a copy use copy.deepcopy(model) or model.state_dict()"
            )
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
            is_alias = name in _ALIASES or func == torch.Tensor.data.__get__  # type: ignore[attr-defined]
            wraps = is_alias and isinstance(args[0], cls) and not isinstance(result, cls)
            return result.as_subclass(cls) if wraps else result


def new_placeholder(dim: int, like: torch.Tensor | None = None) -> torch.nn.Parameter:
    empty = torch.empty(0, dim) if like is None else like.new_empty(0, dim)
    parameter = torch.nn.Parameter(empty.as_subclass(Placeholder))
    parameter.register_hook(_refuse_gradient)
    parameter.requires_grad_(like is None or like.requires_grad)
    return parameter


def _refuse_gradient(_: torch.Tensor) -> None:
    raise RuntimeError(
        "the loss uses touched_rows, which stands for a table whose rows are on the servers; "
        "leave it out, and for a penalty give the table's optimizer a weight_decay"
    )
