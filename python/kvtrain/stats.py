"""A worker's traffic counters."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Stats(Mapping[str, int]):
    """One worker's traffic so far, by attribute or by name. Bytes include headers and retries."""

    bytes_pushed: int
    bytes_pulled: int
    bytes_saved: int
    pushes: int
    pulls: int
    retries: int
    nonfinite_blocks: int
    messages: int

    def __getitem__(self, name: str) -> int:
        return int(asdict(self)[name])

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))
