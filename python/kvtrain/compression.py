"""The ways in which callers name a codec."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from kvtrain import _core

Compression: TypeAlias = str | Mapping[str, Any] | None
"""A codec's name, or a mapping of `type` and, for `2bit`, its thresholds."""


def to_native(compression: Compression) -> _core.Compression:
    if compression is None or isinstance(compression, str):
        compression = {"type": "none" if compression is None else compression}
    if not isinstance(compression, Mapping) or not isinstance(compression.get("type"), str):
        raise TypeError(f"compression is a name, or a dict with a 'type', not {compression!r}")

    settings = dict(compression)
    name = settings.pop("type")
    positive, negative = 0.5, -0.5
    if name == "2bit":
        threshold = float(settings.pop("threshold", positive))
        positive = float(settings.pop("pos_threshold", threshold))
        negative = float(settings.pop("neg_threshold", -threshold))
    codec = _core.compression(name, positive, negative)
    if settings:
        raise ValueError(f"compression {name!r} has no setting {next(iter(settings))!r}")
    return codec


def has_residuals(compression: Compression) -> bool:
    """Whether the codec keeps what it leaves out of a gradient, for the next one."""
    return name_of(compression) in ("2bit", "2bit-auto", "topk")


def name_of(compression: Compression) -> str:
    """The codec's name, once its settings have been checked."""
    to_native(compression)
    return str(compression["type"] if isinstance(compression, Mapping) else compression or "none")
