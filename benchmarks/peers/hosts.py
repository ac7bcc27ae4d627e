"""Where processes run: on this host, or on hosts that are network namespaces with slow links."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

GIGABIT = "tbf rate 1gbit burst 256k latency 20ms"
HUNDRED_MEGABIT = "tbf rate 100mbit burst 32k latency 50ms"
UNSHAPED = "pfifo limit 1000"
_PATIENCE_SECONDS = 900


class DidNotRunError(Exception):
    pass


@dataclass(frozen=True)
class Host:
    address: str = "127.0.0.1"
    interface: str = "lo"
    prefix: tuple[str, ...] = ()


@dataclass(frozen=True)
class Role:
    host: Host
    command: Sequence[object]
    variables: dict[str, object]


def _run(line: str) -> None:
    subprocess.run(line.split(), check=True)


def make_slow_hosts(count: int) -> list[Host]:
    """Puts them on a bridge, with 1 Gbit in each direction."""
    if os.getpid() != 1:
        raise SystemExit("start this with `make bench`, which gives it namespaces of its own")
    _run("mount -t tmpfs tmpfs /run")
    _run("ip link set lo up")
    _run("ip link add name lan up type bridge")
    hosts = []
    for number in range(1, count + 1):
        name, address = f"host{number}", f"10.78.0.{number}"
        _run(f"ip netns add {name}")
        _run(f"ip link add name {name} up master lan type veth peer name eth0 netns {name}")
        _run(f"ip -n {name} address add {address}/24 dev eth0")
        _run(f"ip -n {name} link set eth0 up")
        _run(f"ip -n {name} link set lo up")
        hosts.append(Host(address, "eth0", ("ip", "netns", "exec", name)))
    _shape(hosts, GIGABIT)
    return hosts


def _shape(hosts: Sequence[Host], queue: str) -> None:
    for host in hosts:
        name = host.prefix[-1]
        _run(f"tc qdisc replace dev {name} root {queue}")
        _run(f"tc -n {name} qdisc replace dev eth0 root {queue}")


@contextlib.contextmanager
def shaped(hosts: Sequence[Host], queue: str) -> Iterator[None]:
    """Gives the links of slow hosts another queueing discipline for a while."""
    _shape(hosts, queue)
    try:
        yield
    finally:
        _shape(hosts, GIGABIT)


def run_job(roles: Sequence[Role]) -> str:
    """Returns what the roles printed. The first failure ends them all."""
    processes: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryFile("a+") as output, tempfile.TemporaryFile("a+") as errors:
        try:
            for role in roles:
                variables = {name: str(value) for name, value in role.variables.items()}
                words = [str(word) for word in (*role.host.prefix, *role.command)]
                env = os.environ | {"OMP_NUM_THREADS": "1"} | variables
                processes.append(subprocess.Popen(words, env=env, stdout=output, stderr=errors))
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while None in (codes := [each.poll() for each in processes]) and not any(codes):
                if time.monotonic() > deadline:
                    raise DidNotRunError(f"it had not ended after {_PATIENCE_SECONDS} s")
                time.sleep(0.1)
        except OSError as error:
            raise DidNotRunError(error.strerror) from error
        finally:
            for process in processes:
                process.kill()
                process.wait()
        output.seek(0)
        errors.seek(0)
        if any(codes):
            raise DidNotRunError((errors.read().strip() or f"exit {codes}").splitlines()[-1])
        return output.read()
