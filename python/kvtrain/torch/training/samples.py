"""Recognises a dataset by the hashes of a few of its examples."""

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

Sample = dict[str, list[int]]
"""For each field of an example, its hash in each of the examples."""

SAMPLE_SIZE = 16
_MAX_FIELDS = 64
_MAX_VALUES_HASHED = 256


def sample_of(examples: Sequence[Any]) -> Sample:
    fields = [dict(itertools.islice(_fields(example), _MAX_FIELDS)) for example in examples]
    return {"count": [len(fields)]} | {
        name: [zlib.crc32(_bytes_of(each.get(name))) % 2**16 for each in fields]
        for name in (fields[0] if fields else ())
    }


def stable_part(first: Sample, second: Sample) -> Sample:
    """The fields that two readings agree on. Random augmentation changes the others."""
    return {name: hashes for name, hashes in first.items() if second.get(name) == hashes}


def are_copies(samples: Sequence[Sample | None]) -> bool | None:
    """Whether all are of the same examples, or None if that is unclear or a sample is missing."""
    known = [sample for sample in samples if sample is not None]
    if len(known) < len(samples):
        return None
    differing = [
        np.mean([a != b for a, b in itertools.zip_longest(known[0][name], sample[name])])
        for sample in known
        for name in known[0].keys() & sample.keys()
    ]
    most = max(differing, default=0)
    return True if most == 0 else False if most >= 0.5 else None


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _fields(each, f"{path}/{name}")
    elif isinstance(value, tuple) or (isinstance(value, list) and not path):
        for index, each in enumerate(value):
            yield from _fields(each, f"{path}/{index}")
    else:
        yield path, value


def _bytes_of(value: Any) -> bytes:
    """Bytes that are the same on any host, or none for a value that is no text and no array."""
    if isinstance(value, str):
        # It may be a path, and data may move to another folder.
        return value.rpartition("/")[2].encode(errors="replace")
    try:
        if isinstance(value, torch.Tensor):
            value = (value.float() if value.is_floating_point() else value).numpy(force=True)
        flat = np.asarray(value).reshape(-1)
    except (TypeError, ValueError, RuntimeError):
        return b""
    flat = flat[:: max(1, flat.size // _MAX_VALUES_HASHED)]
    if flat.dtype.kind == "f":
        # Processors differ in the last bits, so only the first 16 count.
        flat = (flat.astype(np.float32).view(np.uint32) + 0x8000) >> 16
    return repr(flat.tolist()).encode() if flat.dtype.kind in "biuSU" else b""
