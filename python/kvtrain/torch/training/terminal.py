"""Keeps a run's work when its user interrupts it, or when its terminal or its output is lost."""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

_DEFAULT_HANDLERS = {
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGHUP: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
}


@contextlib.contextmanager
def noting_stop_signals() -> Iterator[list[int]]:
    """Gives the list of SIGTERM, SIGHUP and a first SIGINT, as they arrive.

    A signal that the script handles or ignores is left alone.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)

    with contextlib.ExitStack() as stack:
        for number, default in _DEFAULT_HANDLERS.items():
            if _is_main_thread() and signal.getsignal(number) == default:
                signal.signal(number, note)
                stack.callback(signal.signal, number, default)
        yield received


@contextlib.contextmanager
def ignoring_output_errors() -> Iterator[None]:
    """Within it, printing to a closed pipe, a dead terminal or a full disk raises nothing."""
    with contextlib.ExitStack() as stack:
        if _is_main_thread() and sys.stdout:
            stack.enter_context(contextlib.redirect_stdout(_FailSafeStream(sys.stdout)))
        if _is_main_thread() and sys.stderr:
            stack.enter_context(contextlib.redirect_stderr(_FailSafeStream(sys.stderr)))
        yield


def flush_output() -> None:
    """Call it before the native module prints, since that does not go through `sys.stdout`."""
    if sys.stdout:
        with contextlib.suppress(OSError):
            sys.stdout.flush()


def warn(text: str) -> None:
    logging.getLogger("kvtrain").warning("kvtrain: warning: %s", text)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class _FailSafeStream:
    """A stream that is pointed at the null device once it fails."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with self._discarding_on_error():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_on_error():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _discarding_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            with open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), self._stream.fileno())
