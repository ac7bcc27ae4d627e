"""Test hosts: network namespaces on a bridge, each with its own name and its own /srv."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# It has kvtrain and PyTorch.
PYTHON = ROOT / "build/venv/bin/python"
WORKER = ROOT / "tests/python/launched_worker.py"
FASHION = Path("/usr/share/datasets/fashion-mnist")
TRAINING = [
    "--model=mlp",
    "--compression=2bit-auto",
    "--epochs=1",
    "--threads=1",
    f"--train={FASHION}/train-images-idx3-ubyte.gz",
    f"--valid={FASHION}/t10k-images-idx3-ubyte.gz",
]
# The tests' own namespace, which is the launcher's host, has the first address.
SUBNET = "10.77.0"
HEAD = f"{SUBNET}.1"
_numbers = itertools.count(2)


def run(*command, check=True, env=None, timeout=120, **options):
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=timeout,
        **options,
    )
    assert not check or result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result


def eventually(condition, seconds=90):
    """Returns the first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


class Process(subprocess.Popen):
    """A command whose output goes to a file, and which is killed at the end of a `with`."""

    def __init__(self, *command, env=None, **options):
        self.log = Path(f"/run/logs/{time.monotonic_ns()}")
        self.log.parent.mkdir(exist_ok=True)
        with self.log.open("w") as log:
            super().__init__(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
                **options,
            )

    @property
    def output(self):
        return self.log.read_text()

    def succeeds(self):
        assert self.wait(120) == 0, self.output

    def __exit__(self, failure, *details):
        self.kill()
        self.wait()
        if failure and self.output:
            print(self.args, self.output[-3000:], sep="\n")


def set_name(name, address):
    """All hosts share the file. With None, the name stops resolving."""
    with open("/etc/hosts", "r+") as file:
        lines = [line for line in file if line.split()[1] != name]
        file.seek(0)
        file.writelines(lines + ([f"{address} {name}\n"] if address else []))
        file.truncate()


def new_address():
    return f"{SUBNET}.{next(_numbers)}"


def make_network():
    assert os.environ.get("KVTRAIN_TEST_NAMESPACES"), "run these tests with tests/cluster/run.sh"
    for name, text in (("hosts", "127.0.0.1 localhost\n"), ("nsswitch.conf", "hosts: files\n")):
        Path("/run", name).write_text(text)
        run("mount", "--bind", f"/run/{name}", f"/etc/{name}")
    run("hostname", "head")
    set_name("head", HEAD)
    script = f"link set lo up\nlink add name lan type bridge\naddr add {HEAD}/24 dev lan\n"
    run("ip", "-batch", "-", input=script + "link set lan up\n")


class Host:
    def __init__(self, name):
        self.name = name
        self.address = new_address()
        # The bridge's end of its cable.
        self.link = "to" + self.address.rpartition(".")[2]
        self._holder = Process("unshare", "--net", "--mount", "--uts", "sleep", "infinity")
        eventually(lambda: Path(f"/proc/{self._holder.pid}/comm").read_text() == "sleep\n")
        self._network = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        cable = ("type", "veth", "peer", "name", "eth0", "netns", self._holder.pid)
        run("ip", "link", "add", "name", self.link, "up", "master", "lan", *cable)
        script = f"link set lo up\naddr add {self.address}/24 dev eth0\nlink set eth0 up\n"
        self.run("ip", "-batch", "-", input=script)
        self.run("hostname", name)
        self.run("mount", "-t", "tmpfs", "tmpfs", "/srv")
        set_name(name, self.address)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._holder.wait()

    def _enter(self):
        return ("nsenter", "--target", self._holder.pid, "--net", "--mount", "--uts")

    def run(self, *command, **options):
        return run(*self._enter(), *command, **options)

    def start(self, *command, **options):
        return Process(*self._enter(), *command, **options)

    def processes(self):
        """Their command lines, by id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(folder / "ns/net") == self._network:
                    found[int(folder.name)] = (folder / "cmdline").read_text()
        return found

    @contextlib.contextmanager
    def cut_off(self):
        chain = "chain {0} {{ type filter hook {0} priority 0; {1}ifname eth0 counter drop; }};"
        chains = chain.format("input", "i") + chain.format("output", "o")
        self.run("nft", f"table inet cut {{ {chains} }}")
        try:
            yield
            eventually(lambda: "packets 0 " not in self.run("nft", "list ruleset").stdout)
        finally:
            self.run("nft", "delete table inet cut")

    def throttle(self, rate):
        shape = ("tbf", "rate", rate, "burst", "16k", "latency", "50ms")
        self.run("tc", "qdisc", "add", "dev", "eth0", "root", *shape)

    @contextlib.contextmanager
    def throttled(self, rate):
        """Slows what it sends. Gives a function that tells the bytes sent since."""
        self.throttle(rate)
        try:
            show = ("tc", "-json", "-stats", "qdisc", "show", "dev", "eth0")
            yield lambda: json.loads(self.run(*show).stdout)[0]["bytes"]
        finally:
            self.run("tc", "qdisc", "del", "dev", "eth0", "root")
