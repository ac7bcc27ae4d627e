"""Starts a scheduler beside rank 0 and a server on each host, and tells every worker of them."""

import hmac
import os
import secrets
import socket
from pathlib import Path

from kvtrain import _core
from kvtrain.rendezvous import handshake
from kvtrain.rendezvous.begun_runs import BegunRuns
from kvtrain.rendezvous.handshake import Message
from kvtrain.rendezvous.launcher import Launcher
from kvtrain.rendezvous.launcher_store import LauncherStore
from kvtrain.rendezvous.roles import Roles

_LOOPBACK = "127.0.0.1"


class JobStart:
    """A context that completes `options`. If the worker fails to connect in it, its roles end."""

    def __init__(self, launcher: Launcher, options: _core.Options, timeout: float | None) -> None:
        for name, own in (("rank", launcher.rank), ("num_workers", launcher.size)):
            if (given := getattr(options, name)) not in (None, own):
                raise ValueError(f"{name} is {given}, but the launcher's is {own}")
        timeout = _core.default_timeout() if timeout is None else float(timeout)
        self._launcher = launcher
        self._options = options
        self._store = LauncherStore(launcher, timeout)
        self._roles = Roles(timeout)
        self.begun_runs = BegunRuns(self._store, is_lost=False)

    def __enter__(self) -> "JobStart":
        try:
            self._start()
        except BaseException:
            self._roles.kill()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._roles.await_at_exit()
        if error:
            self._roles.kill()

    def _start(self) -> None:
        launcher = self._launcher
        if launcher.rank == 0:
            plan = self._lead()
        else:
            plan = handshake.introduce(self._store, launcher.rank, self._introduction())
        scheduler, secret = plan["scheduler"], self._secret_from(plan["seed"])
        is_same_host = scheduler.startswith(f"{_LOOPBACK}:")
        if plan["server"] is not None:
            self._roles.start_server(plan["server"], scheduler, secret, is_same_host)
        self._options.scheduler = scheduler
        self._options.rank, self._options.num_workers = launcher.rank, launcher.size
        self._options.set_secret(secret, is_same_host)

    def _lead(self) -> Message:
        """Starts the scheduler, and sends the others their plans. Returns rank 0's."""
        launcher, store = self._launcher, self._store
        is_new_store = not handshake.has_earlier_job(store)
        workers = [self._introduction(), *handshake.collect_introductions(store, launcher.size)]
        keeps_store = launcher.is_one_host and launcher.has_agent_store
        if is_new_store and not keeps_store and any(each["restarted"] for each in workers):
            self.begun_runs = BegunRuns(store, is_lost=True)

        first_rank_of: dict[str, int] = {}
        for rank, worker in enumerate(workers):
            first_rank_of.setdefault("" if launcher.is_one_host else worker["host"], rank)
        hosting = list(first_rank_of.values())[: _core.DEFAULT_PARTITIONS]
        # Rank 0's own name may stand for its loopback address, or for another network's.
        host = _address_towards(workers[hosting[1]]["address"]) if hosting[1:] else _LOOPBACK
        seed = secrets.token_hex(32)
        scheduler = self._roles.start_scheduler(
            host, self._secret_from(seed), self._job_id(), launcher.size, len(hosting)
        )

        def plan_of(rank: int) -> Message:
            server = hosting.index(rank) if rank in hosting else None
            return {"scheduler": scheduler, "seed": seed, "server": server}

        for rank in range(1, launcher.size):
            handshake.answer(store, workers[rank], plan_of(rank))
        return plan_of(0)

    def _introduction(self) -> Message:
        first_host = None if self._launcher.is_one_host else self._launcher.first_host
        return {
            "host": _host_identity(),
            "address": _address_towards(first_host) if first_host else socket.gethostname(),
            "restarted": os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0",
        }

    def _job_id(self) -> str:
        """A restarted job keeps it, so that it need not wait for its folders' leases to end."""
        job = self._store.get("id") or str(1 + secrets.randbits(62)).encode()
        self._store.set("id", job)
        return job.decode()

    def _secret_from(self, seed: str) -> str:
        """The user's own secret is mixed in where all have it, to keep out who has got the seed."""
        if given := _core.given_secret():
            return given
        private = _core.private_secret() if self._launcher.is_one_host else ""
        return hmac.new(private.encode(), seed.encode(), "sha256").hexdigest()


def _host_identity() -> str:
    """It is the same for processes that share a loopback interface."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/net')}"


def _address_towards(host: str) -> str:
    """The numeric address from which this host reaches `host`. Nothing is sent."""
    found = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)
    family, kind, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])
