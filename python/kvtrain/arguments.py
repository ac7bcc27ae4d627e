"""Checks of plain arguments, whose errors name them."""

import math
import operator
from typing import Any


def whole_number(name: str, value: Any, least: int = 0, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number


def real_number(name: str, value: Any) -> float:
    """A finite number of at least 0."""
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (math.isfinite(number) and number >= 0):
        raise ValueError(f"{name} must be finite and at least 0, not {number}")
    return number


def checked_priority(priority: Any) -> int:
    return whole_number("priority", priority, least=-(2**31))


def checked_weight(weight: Any) -> float | None:
    return None if weight is None else real_number("weight", weight)
