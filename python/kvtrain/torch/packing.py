"""Tensors, numbers and containers of them, as bytes or as text. Unpacking runs no code."""

import base64
import io
from typing import Any

import numpy as np
import torch


def to_bytes(state: Any) -> bytes:
    file = io.BytesIO()
    torch.save(_without_numpy(state), file)
    return file.getvalue()


def from_bytes(saved: bytes) -> Any:
    return torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)


def to_text(state: Any) -> str:
    return base64.b64encode(to_bytes(state)).decode()


def from_text(text: str) -> Any:
    return from_bytes(base64.b64decode(text))


def _without_numpy(value: Any) -> Any:
    """A schedule that uses NumPy leaves its scalars behind, which torch would refuse to load."""
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy, value))
    if type(value) is dict:
        return {name: _without_numpy(each) for name, each in value.items()}
    return value
