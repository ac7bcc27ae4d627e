"""How a worker leaves its job: by closing its store, or by failing the job with an exception."""

import sys

from kvtrain import _core


class Ending:
    """Ends a store's part in the job, once. It holds no reference to the `KVStore`."""

    def __init__(self, store: _core.Store) -> None:
        self._store = store
        self._ended = False
        self._earlier_exception = _uncaught_exception()

    def end(self, error: BaseException | None = None) -> None:
        if self._ended or self._store.forked:
            return
        self._ended = True
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._store.close()
        else:
            cause = ": ".join(filter(None, [type(error).__name__, str(error)]))
            self._store.abort(cause.encode(errors="replace").decode())

    def end_unasked(self) -> None:
        """For a store that is dropped, or still open when the interpreter exits."""
        error = _uncaught_exception()
        self.end(None if error is self._earlier_exception else error)


def _uncaught_exception() -> BaseException | None:
    # At a prompt, an uncaught exception is not the end of the program.
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
