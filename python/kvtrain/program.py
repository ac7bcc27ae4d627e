"""The `kvtrain` command, a program that the package carries."""

import importlib.util
import os
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from kvtrain import _core
from kvtrain.errors import Error

PATH = Path(_core.__file__).parent / "bin" / "kvtrain"
_BAD_INPUT = 2


def environment() -> dict[str, str]:
    """NVIDIA's wheels may be anywhere on Python's path, which the program does not know."""
    nvidia = importlib.util.find_spec("nvidia")
    if not nvidia or not nvidia.submodule_search_locations:
        return dict(os.environ)
    return {"KVTRAIN_NVIDIA_PATH": ":".join(nvidia.submodule_search_locations), **os.environ}


def run(arguments: Sequence[str], verbose: bool) -> None:
    """Its warnings and errors become Python's. It prints through Python, as a notebook needs."""
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen(
            [PATH, *arguments],
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if verbose else subprocess.DEVNULL,
            stderr=errors,
            errors="replace",
        )
        with process:
            try:
                for line in process.stdout or ():
                    print(line, end="", flush=True)
                process.wait()
            except BaseException:
                process.terminate()
                process.wait()
                raise
        errors.seek(0)
        message = errors.read().strip()
    if process.returncode != 0:
        kind = ValueError if process.returncode == _BAD_INPUT else Error
        raise kind(message or f"kvtrain ended with status {process.returncode}")
    for line in message.splitlines():
        warnings.warn(line, stacklevel=4)
