"""How `KVStore.all_gather` turns values into bytes and back."""

import json
from typing import Any

_BYTES, _JSON = b"b", b"j"


def encode(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return _BYTES + value
    try:
        return _JSON + json.dumps(value).encode()
    except TypeError as error:
        raise TypeError(f"all_gather takes bytes, or a value that JSON holds: {error}") from None


def decode(entries: list[bytes | None], missing: Any) -> list[Any]:
    return [missing if entry is None else _decode_one(entry) for entry in entries]


def _decode_one(entry: bytes) -> Any:
    return entry[1:] if entry.startswith(_BYTES) else json.loads(entry[1:])
