"""How `KVStore.all_gather` turns values into bytes and back."""

import json
from typing import Any

from kvtrain.tensors import check_dense, is_tensor, resolved

_BYTES, _JSON = b"b", b"j"


def encode(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return _BYTES + value
    return _JSON + json.dumps(value, default=_as_python).encode()


def decode(entries: list[bytes | None], missing: Any) -> list[Any]:
    return [missing if entry is None else _decode_one(entry) for entry in entries]


def _as_python(value: Any) -> Any:
    """NumPy's and PyTorch's scalars and arrays, as numbers and lists."""
    if is_tensor(value):
        check_dense(value, "all_gather: a tensor")
        value = resolved(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"all_gather takes bytes, or a value that JSON holds, not {type(value)}")


def _decode_one(entry: bytes) -> Any:
    return entry[1:] if entry.startswith(_BYTES) else json.loads(entry[1:])
