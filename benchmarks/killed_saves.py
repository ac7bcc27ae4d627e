"""Kills a job at random moments of its saves, and checks what the next job resumes from.

    killed_saves.py FOLDER [--kills 200] [--seed 0]

FOLDER must be new, and may be s3://. Each job resumes, compares all values with a replay in NumPy,
and then trains and saves in turns, with `save` or `save_async`. A random one of its processes gets
SIGKILL, and the others follow within 20 ms. A kill counts only if a save was under way.
"""

import argparse
import collections
import contextlib
import multiprocessing
import os
import random
import signal
import subprocess
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import kvtrain

PROGRAM = Path(kvtrain._core.__file__).parent / "bin" / "kvtrain"
ROWS = 20_000
DIM = 16


def changes(step: int) -> tuple[Any, Any]:
    """The ids that a step pushes and those that it deletes."""
    if step == 0:
        return np.arange(ROWS), np.arange(0)
    ids = np.unique(np.random.default_rng(step).integers(ROWS, size=400))
    return ids, ids[::20]


def check(kv: kvtrain.KVStore, table: kvtrain.Table, steps: int) -> None:
    """A push adds 1 to a row, and a deleted row starts again from 0."""
    counts = np.zeros(ROWS, np.float32)
    for step in range(steps):
        pushed, deleted = changes(step)
        counts[pushed] += 1
        counts[deleted] = 0
    stored = table.contents()
    ids, rows = stored.ids, stored.rows
    assert np.array_equal(ids, np.flatnonzero(counts)), f"other ids after {steps} steps"
    assert (rows == counts[ids, None]).all(), f"other rows after {steps} steps"
    assert (kv.pull("dense") == steps).all(), f"other dense values after {steps} steps"


def work(scheduler: str, folder: str, events: Connection) -> None:
    with kvtrain.create(scheduler=scheduler, rank=0) as kv:
        kv.set_optimizer(kvtrain.optim.SGD(lr=1))
        kv.init("dense", np.zeros(1000, np.float32))
        table = kv.table("table", DIM, init="zeros")

        def train(step: int) -> None:
            pushed, deleted = changes(step)
            table.push(pushed, np.full((len(pushed), DIM), -1, np.float32))
            table.delete(deleted)
            kv.push("dense", np.full(1000, -1, np.float32))

        steps = kv.resume(folder) or 0
        check(kv, table, steps)
        events.send(("resumed", steps))
        with contextlib.suppress(kvtrain.Error):
            while True:
                train(steps)
                steps = saved = steps + 1
                events.send(("saving", saved))
                if saved % 3 == 0:
                    kv.save(folder, saved, keep=1)
                else:
                    future = kv.save_async(folder, saved, keep=1)
                    train(steps)
                    steps += 1
                    future.wait()
                events.send(("saved", saved))
        signal.pause()


@contextlib.contextmanager
def job(folder: str) -> Iterator[tuple[list[int], Connection]]:
    """Yields the ids of the worker's and the servers' processes, and the worker's events."""
    with contextlib.ExitStack() as stack:

        def start(*arguments: str) -> subprocess.Popen[str]:
            process = subprocess.Popen([PROGRAM, *arguments], text=True, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--workers=1", "--servers=2", "--partitions=6")
        assert scheduler.stdout is not None
        address = scheduler.stdout.readline().split()[-1]
        servers = [start("server", f"--scheduler={address}") for _ in range(2)]
        events, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(
            target=work, args=(address, folder, sender)
        )
        worker.start()
        stack.callback(worker.join)
        stack.callback(worker.kill)
        sender.close()
        assert worker.pid is not None
        yield [worker.pid, *(server.pid for server in servers)], events


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    tally = collections.Counter[str]()
    reported = 0
    while True:
        with job(options.folder) as (processes, events):
            _, resumed = events.recv()
            assert resumed >= reported, f"step {reported} was reported, and {resumed} loaded"
            tally["resumed from a save that was not yet reported"] += resumed > reported
            reported = resumed
            if tally["kills in a save"] == options.kills:
                break
            # One save is timed, so that the kill falls anywhere in the next two.
            events.recv()
            start = time.monotonic()
            last, reported = events.recv()
            time.sleep(chance.uniform(0, 2) * (time.monotonic() - start))
            victim = chance.choice(processes)
            os.kill(victim, signal.SIGKILL)
            while events.poll():
                try:
                    last, step = events.recv()
                except EOFError:
                    break
                reported = step if last == "saved" else reported
            tally["kills in a save" if last == "saving" else "kills between saves"] += 1
            time.sleep(chance.uniform(0, 0.02))
        with events, contextlib.suppress(EOFError):
            while True:
                last, step = events.recv()
                reported = step if last == "saved" else reported
    print(f"every job resumed exactly, the last at step {reported}: {dict(tally)}")


if __name__ == "__main__":
    main()
