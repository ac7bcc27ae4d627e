"""A launched job that a benchmark watches and resizes."""

import contextlib
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import kvtrain

PROGRAM = str(Path(kvtrain._core.__file__).parent / "bin" / "kvtrain")


class LiveJob:
    def __init__(self, folder: Path, launcher: subprocess.Popen[bytes]) -> None:
        self._folder = folder
        self._launcher = launcher

    def status(self) -> Any:
        command = [PROGRAM, "status", "--json", f"--job-dir={self._folder}"]
        return json.loads(subprocess.check_output(command))

    def scale(self, flag: str) -> subprocess.Popen[bytes]:
        command = [PROGRAM, "scale", f"--job-dir={self._folder}", flag]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 600
        while not condition():
            if self._launcher.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("the job has ended too soon, or stands still")
            time.sleep(0.05)


@contextlib.contextmanager
def launched(folder: Path, flags: list[str], worker: list[str]) -> Iterator[LiveJob]:
    """At the end of the block, the job must finish by itself."""
    command = [PROGRAM, "launch", f"--job-dir={folder}", *flags, "--", *worker]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as launcher:
        try:
            yield LiveJob(folder, launcher)
            if launcher.wait(900) != 0:
                raise RuntimeError("the job has failed")
        finally:
            launcher.kill()
