"""How a worker leaves its job: by closing its store, or by failing the job with an exception."""

import atexit
import contextlib
import importlib
import multiprocessing
import multiprocessing.util
import os
import sys

from kvtrain import _core

# multiprocessing runs the finalizer with the lowest priority last.
_LAST = -(2**31)


class Shutdown:
    """Ends a store's part in the job, once. It holds no reference to the `KVStore`."""

    def __init__(self, store: _core.Store) -> None:
        self._store = store
        self._ended = False
        self._earlier_exception = _uncaught_exception()
        self._at_child_exit = None
        if _in_child_process():
            # A forked child of multiprocessing exits without running exit handlers.
            self._at_child_exit = multiprocessing.util.Finalize(
                None, self._end_child, exitpriority=0
            )

    def end(self, error: BaseException | None = None) -> None:
        if self._ended or self._store.forked:
            return
        self._ended = True
        if self._at_child_exit is not None:
            self._at_child_exit.cancel()
        if not is_failure(error):
            self._store.close()
        else:
            cause = ": ".join(filter(None, [type(error).__name__, str(error)]))
            self._store.abort(cause.encode(errors="replace").decode())

    def end_implicitly(self) -> None:
        """For a store that is dropped, or still open when the interpreter exits."""
        error = _uncaught_exception()
        self._end_or_fail_exit(None if error is self._earlier_exception else error)

    def _end_child(self) -> None:
        self._end_or_fail_exit(sys.exc_info()[1])

    def _end_or_fail_exit(self, error: BaseException | None) -> None:
        """With no caller to raise a failure to, the exit status has to tell of it."""
        try:
            self.end(error)
        except BaseException as failure:
            if not _is_interactive():
                _core.fail_exit_status()
            if _in_child_process():
                multiprocessing.util.Finalize(None, _exit_child, exitpriority=_LAST)
            cause = str(failure) or type(failure).__name__
            print(
                f"kvtrain: error: the store failed to close, so pushes may be lost: {cause}",
                file=sys.stderr,
                flush=True,
            )


def is_failure(error: BaseException | None) -> bool:
    """Whether a process that ends with `error` has failed."""
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


def keep_s3_open_at_exit() -> None:
    """Lets a store that closes at exit finish its save.

    pyarrow's exit handler would first shut down the S3 client that it shares with kvtrain, whose
    native library does that later anyway.
    """
    with contextlib.suppress(ImportError):
        atexit.unregister(importlib.import_module("pyarrow.fs").ensure_s3_finalized)


def _in_child_process() -> bool:
    return multiprocessing.parent_process() is not None


def _exit_child() -> None:
    sys.stdout.flush()
    os._exit(1)


def _is_interactive() -> bool:
    return hasattr(sys, "ps1")


def _uncaught_exception() -> BaseException | None:
    # At a prompt, an uncaught exception is not the end of the program.
    return None if _is_interactive() else getattr(sys, "last_value", None)
