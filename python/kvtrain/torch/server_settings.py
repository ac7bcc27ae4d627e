"""A torch optimizer's settings, as those of the servers' optimizer with the same rule."""

import dataclasses
from typing import Any, TypeAlias

import torch

from kvtrain import optim

Group: TypeAlias = dict[str, Any]

_SAME_RULE: dict[type[torch.optim.Optimizer], type[optim.Optimizer]] = {
    torch.optim.SGD: optim.SGD,
    torch.optim.Adam: optim.Adam,
    torch.optim.AdamW: optim.AdamW,
    torch.optim.SparseAdam: optim.Adam,
    torch.optim.Adagrad: optim.Adagrad,
    torch.optim.RMSprop: optim.RMSprop,
}


def is_on_servers(optimizer: torch.optim.Optimizer) -> bool:
    return type(optimizer) in _SAME_RULE


def server_settings(optimizer: torch.optim.Optimizer, group: Group, remedy: str) -> optim.Optimizer:
    """`remedy` ends the error for an optimizer that the servers lack."""
    # A subclass may have changed the rule.
    kind = _SAME_RULE.get(type(optimizer))
    if kind is None:
        known = ", ".join(each.__name__ for each in _SAME_RULE)
        raise ValueError(
            f"the servers lack {type(optimizer).__name__} (they have {known}); {remedy}"
        )
    if group.get("decoupled_weight_decay"):
        kind = optim.AdamW
    settings = {
        field.name: _plain(group[field.name])
        for field in dataclasses.fields(kind)
        if field.name in group
    }
    if group.get("maximize"):
        settings["rescale_grad"] = -1.0
    return kind(**settings)


def _plain(setting: Any) -> Any:
    if isinstance(setting, tuple | list):
        return tuple(map(_plain, setting))
    return setting.item() if isinstance(setting, torch.Tensor) else setting
