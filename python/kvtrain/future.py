"""Pulls and saves under way."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from kvtrain import _core

T = TypeVar("T")


class Future(Generic[T]):
    """The pending result of a call such as `KVStore.pull_async`.

    Do not read or write the call's output until `wait` returns. A future may be dropped without a
    wait; an error from the servers is then raised by the next call that waits.
    """

    def __init__(
        self,
        parts: Iterable["_core.Pending | _core.PendingSave | Future[Any]"],
        result: Callable[[], T],
    ) -> None:
        self._parts = list(parts)
        self._finish = result
        self._result: list[T] = []
        self._waiting = threading.RLock()

    def wait(self) -> T:
        """Waits until the call is complete, and returns its result or raises its error."""
        with self._waiting:
            if not self._result:
                for part in self._parts:
                    part.wait()
                self._result.append(self._finish())
        return self._result[0]

    def done(self) -> bool:
        """Returns whether the call is complete, so that `wait` would return at once."""
        if not self._waiting.acquire(blocking=False):
            return False
        try:
            return all(part.done() for part in self._parts)
        finally:
            self._waiting.release()
