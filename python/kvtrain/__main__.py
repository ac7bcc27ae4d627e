"""Runs the `kvtrain` command in place of this process."""

import os
import signal
import sys

from kvtrain import program


def main() -> None:
    # Python ignores these, and the program and its workers would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program.PATH, [str(program.PATH), *sys.argv[1:]], program.environment())


if __name__ == "__main__":
    main()
