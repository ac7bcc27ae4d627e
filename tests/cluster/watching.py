"""Looking at jobs from outside."""

import contextlib
import json
import socket
import threading

from hosts import eventually, run


def status(folder, *flags, **options):
    result = run("kvtrain", "status", "--job-dir", folder, "--json", *flags, check=False, **options)
    return json.loads(result.stdout) if result.returncode == 0 else None


def await_status(folder, condition=lambda job: True, **options):
    """Waits for a job whose workers have taken steps, and that meets the condition."""

    def look():
        job = status(folder, **options)
        at_work = job and any(each["step"] for each in job["nodes"] if each["role"] == "worker")
        return at_work and condition(job) and job

    return eventually(look)


def node(job, role, rank):
    return next(each for each in job["nodes"] if (each["role"], each["rank"]) == (role, rank))


def assert_same_model(folder, reference):
    assert json.loads((folder / "summary.json").read_text())["accuracy"] > 0.8
    assert (folder / "model.safetensors").read_bytes() == reference


@contextlib.contextmanager
def wiretap(host, max_bytes=20_000_000):
    """Gives the first bytes that pass over the host's cable."""
    every_protocol = 3
    heard = bytearray()
    done = threading.Event()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
        tap.bind((host.link, every_protocol))
        tap.settimeout(0.1)

        def listen():
            while len(heard) < max_bytes:
                try:
                    heard.extend(tap.recv(1 << 16))
                except TimeoutError:
                    # Only a silence shows that every packet has been read.
                    if done.is_set():
                        return

        listener = threading.Thread(target=listen)
        listener.start()
        try:
            yield heard
        finally:
            done.set()
            listener.join()
