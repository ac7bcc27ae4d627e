"""Real jobs on loopback, whose workers are threads of the test or scripts under the launcher."""

import contextlib
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kvtrain

ROOT = Path(__file__).parents[2]
PROGRAM = str(Path(kvtrain._core.__file__).parent / "bin" / "kvtrain")


@contextlib.contextmanager
def started(*command, **options):
    with subprocess.Popen(command, text=True, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def cluster(workers, servers=2):
    """Yields the scheduler's address, and the servers' processes."""
    with contextlib.ExitStack() as stack:
        shape = [f"--workers={workers}", f"--servers={servers}", "--timeout=30"]
        scheduler = stack.enter_context(started(PROGRAM, "scheduler", *shape))
        address = scheduler.stdout.readline().split()[-1]
        command = [PROGRAM, "server", f"--scheduler={address}", "--timeout=30"]
        yield address, [stack.enter_context(started(*command)) for _ in range(servers)]


def in_threads(count, function):
    """Returns each rank's result, or raises the error that came first."""
    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(function, rank) for rank in range(count)]
    errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, kvtrain.Error))
    return [future.result() for future in futures]


def run_job(worker, workers=2, servers=2, type="dist_sync", timeout=30, **options):
    """Returns worker(kv) of each rank."""
    with cluster(workers, servers) as (address, _):

        def run(rank):
            with kvtrain.create(
                type, scheduler=address, rank=rank, timeout=timeout, **options
            ) as kv:
                return worker(kv)

        return in_threads(workers, run)


def run(*command, check=True, **options):
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=200, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def launch(*arguments, workers=2, flags=(), **options):
    """Runs Python with these arguments as each worker."""
    shape = ["-n", workers, "-s", 2, "--timeout", 100]
    return run(PROGRAM, "launch", *shape, *flags, "--", sys.executable, *arguments, **options)


def script(text):
    return "-c", textwrap.dedent(text)
