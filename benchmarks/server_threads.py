"""How a server's CPU time is spread over its threads, and what encryption adds to each byte."""

import argparse
import contextlib
import os
import secrets
import subprocess
import time
from pathlib import Path

WORKERS = 2
WARM_UP = 2
KEYS = 8
VALUES = 3 << 18


def thread_seconds(pid: int) -> dict[str, float]:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return {task.name: int((task / "schedstat").read_text().split()[0]) / 1e9 for task in tasks}


def serve(program: str, threads: int, rounds: int, variables: dict[str, str]) -> list[float]:
    """Returns the CPU seconds of each of the server's threads, ZeroMQ's included."""
    env = os.environ | variables | {"KVTRAIN_SECRET": secrets.token_hex(32)}
    with contextlib.ExitStack() as stack:

        def start(*words: str) -> subprocess.Popen[str]:
            role = subprocess.Popen([program, *words], env=env, stdout=subprocess.PIPE, text=True)
            stack.enter_context(role)
            stack.callback(role.kill)
            return role

        scheduler = start("scheduler", f"--workers={WORKERS}", "--servers=1")
        assert scheduler.stdout is not None
        env["KVTRAIN_SCHEDULER"] = scheduler.stdout.readline().split()[-1]
        server = start("server", f"--server-threads={threads}")
        sizes = [f"--keys={KEYS}", f"--values={VALUES}", f"--rounds={rounds}"]
        workers = [start("bench", "dense", *sizes) for _ in range(WORKERS)]
        # A thread's count goes when it ends, so the last one seen stands.
        seconds: dict[str, float] = {}
        while server.poll() is None:
            with contextlib.suppress(OSError):
                seconds |= thread_seconds(server.pid)
            time.sleep(0.02)
        if any(role.wait() for role in (server, *workers)):
            raise SystemExit("the job failed")
        return list(seconds.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/release/bin/kvtrain")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=100)
    args = parser.parse_args()
    payload = 2 * WORKERS * KEYS * VALUES * 4 * (WARM_UP + args.rounds)
    for name, transport, same_host in (
        ("shared memory", "auto", "1"),
        ("TCP in the clear", "tcp", "1"),
        ("TCP, encrypted", "tcp", "0"),
    ):
        variables = {"KVTRAIN_TRANSPORT": transport, "KVTRAIN_SAME_HOST": same_host}
        seconds = serve(args.program, args.threads, args.rounds, variables)
        print(
            f"{name}: {1e9 * sum(seconds) / payload:.2f} ns of the server's CPU time a byte,",
            f"{max(seconds) / sum(seconds):.0%} of it on the busiest of {len(seconds)} threads",
            flush=True,
        )


if __name__ == "__main__":
    main()
