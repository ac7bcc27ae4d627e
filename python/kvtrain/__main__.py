"""The `kvtrain` command, a program that the package carries."""

import os
import signal
import sys
from pathlib import Path

from kvtrain import _core


def main() -> None:
    # Python ignores these, and the program and its workers would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(_core.__file__).parent / "bin" / "kvtrain"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
