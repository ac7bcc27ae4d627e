"""Pulls under way."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from kvtrain import _core

T = TypeVar("T")


class Future(Generic[T]):
    """A pull under way. Its output must be left alone until `wait` returns.

    It may be dropped; an error from the servers then goes to the next call that waits.
    """

    def __init__(
        self, parts: Iterable["_core.Pending | Future[Any]"], result: Callable[[], T]
    ) -> None:
        self._parts = list(parts)
        self._finish = result
        self._result: list[T] = []
        self._waiting = threading.RLock()

    def wait(self) -> T:
        """Returns what the call would have returned if it had waited."""
        with self._waiting:
            if not self._result:
                for part in self._parts:
                    part.wait()
                self._result.append(self._finish())
        return self._result[0]

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        if not self._waiting.acquire(blocking=False):
            return False
        try:
            return all(part.done() for part in self._parts)
        finally:
            self._waiting.release()
