"""A worker's traffic counters."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Stats(Mapping[str, int]):
    """One worker's traffic so far, as `KVStore.stats` returns it. It is also a mapping by name.

    Args:
        bytes_pushed: Bytes sent to the servers, headers and retries included.
        bytes_pulled: Bytes received from the servers, headers and retries included.
        bytes_saved: How many more bytes would have travelled without compression.
        pushes: The number of pushes.
        pulls: The number of pulls.
        retries: Parts of requests that were sent again, because they or their replies were lost.
        nonfinite_blocks: Blocks or rows of a gradient that 2-bit compression left out, because they
            held a NaN or an infinity.
        messages: Messages with requests that were sent to the servers.
    """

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
