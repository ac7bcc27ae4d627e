"""How rank 0 learns where the workers are, and gives each a message that only it can read.

The store may hold the keys of earlier jobs, and torchrun's hosts do not agree on how many there
were. So rank 0 names each job by a random number, under which the workers introduce themselves,
and it answers each under that worker's new public key.
"""

import json
import secrets
from typing import Any

from kvtrain import _core
from kvtrain.errors import JobError
from kvtrain.rendezvous.launcher_store import LauncherStore

Message = dict[str, Any]

_JOB = "job"


def has_earlier_job(store: LauncherStore) -> bool:
    return store.get(_JOB) is not None


def collect_introductions(store: LauncherStore, size: int) -> list[Message]:
    """For rank 0. Returns those of the other ranks, in order."""
    job = secrets.token_hex(16)
    store.set(_JOB, job.encode())

    def introduction_of(rank: int) -> bytes:
        return store.wait_for(lambda: store.get(f"{job}/{rank}"), f"rank {rank}")

    return [json.loads(introduction_of(rank)) for rank in range(1, size)]


def answer(store: LauncherStore, introduction: Message, message: Message) -> None:
    key = introduction["public_key"]
    store.set(key, _core.seal_for(bytes.fromhex(key), json.dumps(message).encode()))


def introduce(store: LauncherStore, rank: int, introduction: Message) -> Message:
    """For the other ranks. Returns rank 0's answer."""
    keys = _core.KeyPair()
    public_key, introduced_to = keys.public_key.hex(), None

    def sealed_answer() -> bytes | None:
        nonlocal introduced_to
        if (job := store.get(_JOB)) and job != introduced_to:
            own = json.dumps(introduction | {"public_key": public_key})
            store.set(f"{job.decode()}/{rank}", own.encode())
            introduced_to = job
        return store.get(public_key)

    opened = keys.open(store.wait_for(sealed_answer, "rank 0, or a rank that it waits for,"))
    if opened is None:
        raise JobError("something other than rank 0 has written to the launcher's store")
    return dict(json.loads(opened))
