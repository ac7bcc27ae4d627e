"""The store as a guest in a Python process: imports, signals, threads, forks and exits."""

import os
import signal
import subprocess
import sys
import time

import pytest
from jobs import cluster, launch, run, script, started

import kvtrain

USE_STORE = """
with kvtrain.create() as kv:
    kv.init("w", numpy.zeros(1))
    assert kv.pushpull("w", numpy.ones(1))[0] == 1
    try:
        kv.init("w", numpy.zeros(2))
    except ValueError:
        print("store works")
"""
USE_OTHERS = """
import torch, zmq
from google.protobuf import struct_pb2
with zmq.Context() as context, context.socket(zmq.PAIR) as a, context.socket(zmq.PAIR) as b:
    a.bind("inproc://pair"); b.connect("inproc://pair")
    a.send(struct_pb2.Value(number_value=2).SerializeToString())
    assert struct_pb2.Value.FromString(b.recv()).number_value == torch.ones(2).sum()
try:
    torch.ones(2) @ torch.ones(3)
except RuntimeError:
    print("others work")
"""


@pytest.mark.parametrize("first", [True, False])
def test_it_imports_before_and_after_torch_pyzmq_and_protobuf(first):
    own = "import kvtrain, numpy"
    steps = [own, USE_OTHERS] if first else [USE_OTHERS, own]
    result = run(sys.executable, "-c", "\n".join([*steps, USE_STORE, USE_OTHERS]))
    assert result.stdout == "others work\nstore works\nothers work\n"
    assert result.stderr == ""


def test_it_sets_up_neither_glog_nor_gflags_nor_signal_handlers_and_imports_no_torch():
    result = run(
        sys.executable,
        *script("""
            import ctypes, numpy, sys, threading

            def handled():
                lines = open("/proc/self/status")
                return [line for line in lines if line.startswith(("SigCgt", "SigIgn"))]

            # The C library takes a signal of its own with the first thread.
            threading.Thread().start()
            before = handled()
            import kvtrain
            kv = kvtrain.create()
            kv.broadcast("w", numpy.zeros(1))
            assert handled() == before
            assert "torch" not in sys.modules

            core = ctypes.CDLL(kvtrain._core.__file__)
            initialized = core._ZN6google26IsGoogleLoggingInitializedEv
            initialized.restype = ctypes.c_bool
            assert not initialized()
            program_name = core._ZN6google8GetArgv0Ev
            program_name.restype = ctypes.c_char_p
            assert program_name() == b"UNKNOWN"
        """),
    )
    assert result.stderr == ""


def test_a_forking_data_loader_is_harmless():
    result = launch(
        *script("""
            import gc, os, sys, numpy, torch, kvtrain

            kv = kvtrain.create()
            kv.init("w", numpy.zeros(1))
            for batch in torch.utils.data.DataLoader(range(4), num_workers=2):
                print("sum", kv.pushpull("w", batch.double()).item())

            future = kv.pull_async("w")
            if os.fork() == 0:
                try:
                    kv.pull("w")
                except kvtrain.ClosedError as error:
                    print(error)
                del kv, future
                gc.collect()
                sys.exit()
            assert os.wait()[1] == 0
            print("after", future.wait()[0], kv.pushpull("w", numpy.ones(1))[0])
        """)
    )
    for line in ("sum 6.0", "forked", "after 6.0 2.0"):
        assert result.stdout.count(line) == 2


WAITS = {
    "start": "kvtrain.create()",
    "pull": "kv.pushpull('w', one)",
    "future": "kv.pushpull_async('w', one).wait()",
    "running ahead": "[kv.push('w', one) for _ in range(100)]",
    "behind a thread": "in_thread(lambda: [kv.push('w', one) for _ in range(100)]); kv.stats()",
    "barrier": "kv.barrier()",
    "join": "kv.join()",
    "close": "[kv.push('w', one) for _ in range(6)]; kv.close()",
}


PRELUDE = """
import contextlib, signal, threading, time, numpy, kvtrain
# A shell makes its background jobs ignore it.
signal.signal(signal.SIGINT, signal.default_int_handler)
one = numpy.ones(1)
def in_thread(call):
    def quietly():
        with contextlib.suppress(kvtrain.Error):
            call()
    threading.Thread(target=quietly).start()
    time.sleep(0.1)
"""


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(wait):
    setup = "" if wait == "start" else "kv = kvtrain.create(); kv.init('w', one)"
    text = f"{PRELUDE}{setup}\nprint(flush=True)\n{WAITS[wait]}"
    with cluster(workers=2) as (address, _):
        environment = os.environ | {"KVTRAIN_SCHEDULER": address, "KVTRAIN_RANK": "0"}
        with started(sys.executable, "-c", text, env=environment, stderr=subprocess.PIPE) as waiter:
            idler = None if wait == "start" else kvtrain.create(scheduler=address, timeout=20)
            waiter.stdout.readline()
            time.sleep(0.3)
            assert waiter.poll() is None
            waiter.send_signal(signal.SIGINT)
            assert waiter.wait(timeout=10) == -signal.SIGINT
            assert waiter.stderr.read().endswith("KeyboardInterrupt\n")
        if idler:
            with pytest.raises(kvtrain.JobError, match=r"worker 0.*interrupted"), idler:
                idler.barrier()


def test_a_signal_handler_that_returns_lets_the_wait_go_on():
    result = launch(
        *script("""
            import signal, time, kvtrain

            def handler(*_):
                try:
                    kv.stats()
                except RuntimeError as error:
                    print(error)

            kv = kvtrain.create()
            if kv.rank == 0:
                signal.signal(signal.SIGALRM, handler)
                signal.setitimer(signal.ITIMER_REAL, 0.3)
            else:
                time.sleep(1.5)
            kv.barrier()
        """)
    )
    assert "a signal handler cannot use kvtrain during a wait" in result.stdout


def test_an_uncaught_exception_fails_the_job_with_its_message():
    result = launch(
        *script("""
            import kvtrain
            kv = kvtrain.create()
            if kv.rank == 1:
                raise LookupError("no data")
            kv.barrier()
        """),
        check=False,
    )
    assert result.returncode == 1
    assert "LookupError: no data" in result.stderr.splitlines()[-1]


def test_pushes_are_delivered_at_exit_while_a_daemon_thread_uses_another_store():
    result = launch(
        *script("""
            import contextlib, threading, numpy, kvtrain

            def spin(store):
                while True:
                    with contextlib.suppress(kvtrain.Error):
                        store.barrier()

            threading.Thread(target=spin, args=[kvtrain.create("local")], daemon=True).start()
            kv = kvtrain.create()
            kv.init("w", numpy.zeros(100_000))
            kv.push("w", numpy.ones(100_000))
            if kv.rank == 0:
                print(kv.pull("w").min())
        """)
    )
    assert result.stdout == "[worker 0] 2.0\n"
    assert all("a local store takes no part" in line for line in result.stderr.splitlines())
    assert result.stderr


def test_under_torchrun_the_rank_and_the_count_come_from_it(tmp_path):
    worker = tmp_path / "worker.py"
    worker.write_text(
        "import os, kvtrain\n"
        "kv = kvtrain.create()\n"
        "os.write(1, f'{os.environ[\"RANK\"]}:{kv.rank}/{kv.num_workers} '.encode())"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with cluster(workers=3) as (address, _):
        result = run(
            *torchrun, *rendezvous, worker, env=os.environ | {"KVTRAIN_SCHEDULER": address}
        )
    assert sorted(result.stdout.split()) == ["0:0/3", "1:1/3", "2:2/3"]


def test_a_full_server_is_an_error_after_which_the_store_works():
    result = launch(
        *script("""
            import numpy, kvtrain
            kv = kvtrain.create()
            table = kv.table("t", 16)
            try:
                table.push(range(100_000), numpy.ones((100_000, 16), "f4"))
                kv.barrier()
            except kvtrain.ServerMemoryError as error:
                print(error)
            print("rows", table.pull(range(100_000), create=False).any(1).sum() == len(table) > 0)
        """),
        workers=1,
        flags=["--server-memory", "1MiB", "--server-threads", 2],
    )
    assert "of the 1048576 bytes" in result.stdout
    assert "rows True" in result.stdout


@pytest.mark.parametrize("action", ["other.barrier()", "other = None"])
def test_a_warning_may_use_or_free_another_store(tmp_path, action):
    # The garbage collector may free a store wherever Python code runs.
    text = f"""
        import logging, pathlib, sys, numpy, kvtrain
        other = kvtrain.create("local")
        def on_warning(record):
            global other
            {action}
            print("warned")
        logging.getLogger("kvtrain").addFilter(on_warning)
        with kvtrain.create("local") as kv:
            kv.init("w", numpy.zeros(1))
            for extra in 1, 2:
                kv.save(sys.argv[1], extra)
            pathlib.Path(sys.argv[1], "checkpoint-000002/worker-0.safetensors").write_bytes(b"")
            print(kv.load(sys.argv[1]))
    """
    assert run(sys.executable, *script(text), tmp_path).stdout == "warned\n1\n"
