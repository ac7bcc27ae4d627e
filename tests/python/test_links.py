"""Connections that go silent, are slow, or are never used."""

import contextlib
import os
import socket
import time
import urllib.request

import numpy as np
import pytest
from jobs import PROGRAM, in_threads, started
from proxy import Proxy, free_port

import kvtrain

ONES = np.ones(5, np.float32)


@contextlib.contextmanager
def job_behind_proxies(servers=1, flags=()):
    """Yields a worker, the proxy before its scheduler, and those before the servers."""
    with contextlib.ExitStack() as stack:
        shape = ["--workers=1", f"--servers={servers}", "--timeout=20", *flags]
        scheduler = stack.enter_context(started(PROGRAM, "scheduler", *shape))
        address = scheduler.stdout.readline().split()[-1]
        to_scheduler = stack.enter_context(Proxy(int(address.split(":")[1])))
        to_servers = []
        for rank in range(servers):
            port = free_port()
            to_servers.append(proxy := stack.enter_context(Proxy(port)))
            place = [f"--scheduler={address}", f"--rank={rank}", f"--port={port}"]
            stack.enter_context(started(PROGRAM, "server", *place, f"--advertise={proxy.address}"))
        kv = stack.enter_context(kvtrain.create(scheduler=to_scheduler.address, timeout=30))
        kv.set_optimizer(kvtrain.optim.SGD(lr=1))
        yield kv, to_scheduler, to_servers


def push_through_silence(ways, **shape):
    """Like the next, it gives the number of new connections."""
    with job_behind_proxies(**shape) as (kv, _, proxies):
        kv.init("w", 0 * ONES)
        assert kv.pushpull("w", ONES.copy())[0] == -1
        before = sum(proxy.connections for proxy in proxies)
        for proxy in proxies:
            proxy.silence(*ways)
        assert kv.pushpull("w", ONES.copy())[0] == -2
        assert sum(proxy.dropped_bytes for proxy in proxies) > 0
        return sum(proxy.connections for proxy in proxies) - before


def lose_the_scheduler(ways):
    with job_behind_proxies() as (kv, proxy, _):
        kv.init("w", 0 * ONES)
        proxy.silence(*ways)
        # Longer than the liveness period, after which the worker would have been given up.
        time.sleep(11)
        assert kv.pushpull("w", ONES.copy())[0] == -1
        assert proxy.dropped_bytes > 0
        return proxy.connections - 1


def delay_the_scheduler():
    """Whether a spare connection was dialled, and the first one still stands."""
    with job_behind_proxies() as (kv, proxy, _):
        proxy.flowing.clear()
        time.sleep(6)
        proxy.flowing.set()
        time.sleep(3)
        kv.barrier()
        return proxy.connections > 1 and 0 not in proxy.closed


def push_slowly():
    """One message takes 8 s each way, which is more than either end waits for a byte."""
    with job_behind_proxies() as (kv, _, [proxy]):
        values = np.ones(60_000, np.float32)
        kv.broadcast("w", 0 * values)
        proxy.bytes_per_second = values.nbytes / 8
        assert (kv.pushpull("w", values) == -1).all()
        assert kv.stats().retries == 0
        return proxy.connections - 1


def test_a_silent_connection_is_dialled_again_and_a_slow_one_is_not():
    # They mostly wait, so they run side by side.
    cases = [
        lambda: push_through_silence(["up", "down"]) >= 1,
        lambda: push_through_silence(["up"]) >= 1,
        lambda: push_through_silence(["down"]) >= 1,
        # The worker's connection to the primary, and the primary's to its backup.
        lambda: push_through_silence(["up", "down"], servers=2, flags=["--replicas=2"]) >= 2,
        lambda: lose_the_scheduler(["up", "down"]) >= 1,
        lambda: lose_the_scheduler(["down"]) >= 1,
        delay_the_scheduler,
        lambda: push_slowly() == 0,
    ]
    assert in_threads(len(cases), lambda case: cases[case]()) == [True] * len(cases)


@pytest.mark.parametrize("greeting", [b"", b"\xff\0\0\0\0\0\0\0\1\x7f"])
def test_idle_connections_on_every_port_starve_nobody(tmp_path, greeting):
    limit = 512
    limited = ["sh", "-c", f'ulimit -n {limit} && exec "$@"', "sh", PROGRAM]
    metrics = [free_port(), free_port()]
    with contextlib.ExitStack() as stack:

        def start(*command):
            role = stack.enter_context(started(*limited, *command))
            return role, role.stdout.readline().split()[-1]

        def flood(family, kind, address):
            for _ in range(limit + 100):
                idle = stack.enter_context(socket.socket(family, kind))
                idle.connect(address)
                if family == socket.AF_INET:
                    with contextlib.suppress(ConnectionError):
                        idle.send(greeting)

        shape = ["--workers=1", "--servers=1", "--max-restarts=1", f"--job-dir={tmp_path}"]
        scheduler, address = start("scheduler", *shape, f"--metrics-port={metrics[0]}")
        flags = [f"--scheduler={address}", f"--metrics-port={metrics[1]}", "--server-threads=2"]
        server, own = start("server", *flags)
        for port in *metrics, int(address.split(":")[1]), int(own.split(":")[1]):
            flood(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", port))
        with kvtrain.create(scheduler=address, timeout=20) as kv:
            flood(socket.AF_UNIX, socket.SOCK_SEQPACKET, f"\0kvtrain/{own}/0")
            kv.init("w", ONES)
            kv.save(tmp_path / "saved")
            assert (tmp_path / "scheduler.state").exists()
            for role, port in zip((scheduler, server), metrics, strict=True):
                assert len(os.listdir(f"/proc/{role.pid}/fd")) < 0.75 * limit
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=20) as page:
                    assert page.status == 200
        assert (scheduler.wait(), server.wait()) == (0, 0)
