"""The `kvtrain` command, a program that the package carries."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

from kvtrain import _core


def main() -> None:
    # Python ignores these, and the program and its workers would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # NVIDIA's wheels may be anywhere on Python's path, which the program does not know.
    if (nvidia := importlib.util.find_spec("nvidia")) and nvidia.submodule_search_locations:
        os.environ.setdefault("KVTRAIN_NVIDIA_PATH", ":".join(nvidia.submodule_search_locations))
    program = Path(_core.__file__).parent / "bin" / "kvtrain"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
