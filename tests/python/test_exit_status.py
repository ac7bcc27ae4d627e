"""A worker whose store cannot deliver its last push does not exit with 0."""

import os
import subprocess
import sys

import pytest
from jobs import PROGRAM, started

PRELUDE = """
import atexit, multiprocessing, os, sys, numpy, kvtrain

def push(ending):
    kv = kvtrain.create()
    kv.broadcast("w", numpy.zeros(3))
    print("declared", flush=True)
    os.read(int(sys.argv[1]), 1)
    kv.push("w", numpy.ones(3))
    kept.append(kv if ending == "at exit" else None)

def in_child(ending):
    child = multiprocessing.get_context("fork").Process(target=push, args=[ending])
    child.start()
    child.join()
    sys.exit(child.exitcode)

kept = []
atexit.register(print, "handlers ran")
"""

ENDINGS = {
    "push('at exit')": 1,
    "push('at exit'); sys.exit(0)": 1,
    "push('at exit'); sys.exit(7)": 7,
    "push('dropped')": 1,
    "in_child('at exit')": 1,
    "in_child('dropped')": 1,
}


def run_worker(ending, kills_server):
    shape = ["--workers=1", "--servers=1", "--timeout=4" if kills_server else "--timeout=60"]
    gate, opener = os.pipe()
    with started(PROGRAM, "scheduler", *shape) as scheduler:
        address = scheduler.stdout.readline().split()[-1]
        env = os.environ | {"KVTRAIN_SCHEDULER": address}
        command = [sys.executable, "-c", PRELUDE + ending, str(gate)]
        with (
            started(*command, env=env, stderr=subprocess.PIPE, pass_fds=[gate]) as worker,
            started(PROGRAM, "server", env=env) as server,
        ):
            os.close(gate)
            assert worker.stdout.readline() == "declared\n"
            if kills_server:
                server.kill()
                server.wait()
            os.close(opener)
            output, errors = worker.communicate(timeout=100)
    assert output == "handlers ran\n"
    return worker.returncode, errors


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_lost_push_fails_the_process(ending):
    status, errors = run_worker(ending, kills_server=True)
    assert status == ENDINGS[ending]
    assert "the store failed to close, so pushes may be lost: " in errors


@pytest.mark.parametrize("ending", ["push('dropped')", "in_child('at exit')"])
def test_a_push_that_arrives_does_not(ending):
    assert run_worker(ending, kills_server=False) == (0, "")
