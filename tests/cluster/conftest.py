import contextlib
import os
import shutil
from pathlib import Path

import pytest
from control_plane import ControlPlane
from hosts import HEAD, PYTHON, ROOT, TRAINING, WORKER, Host, eventually, make_network, run
from s3_server import S3Server

SSHD_CONFIG = """
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PasswordAuthentication no
PidFile none
StrictModes no
SetEnv HOME={folder}
Port 22
Port 2222
"""
SSH_CONFIG = """
IdentityFile {folder}/user
IdentitiesOnly yes
UserKnownHostsFile {folder}/known_hosts
KexAlgorithms curve25519-sha256
"""


@pytest.fixture(scope="session", autouse=True)
def network():
    make_network()
    # Copies, since a pod's user may not be able to enter the checkout.
    os.mkdir("/run/bin")
    for program in ("bin/kvtrain", "tests/counting_worker"):
        shutil.copy(ROOT / "build/release" / program, "/run/bin")
    os.mkdir("/run/lib")
    shutil.copy(ROOT / "build/release/lib/libkvtrain_s3.so", "/run/lib")


@pytest.fixture(scope="session")
def hosts(tmp_path_factory):
    """Three hosts that run sshd, and an `ssh` on the PATH that knows only them."""
    folder = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known_hosts").write_text("* " + (folder / "host.pub").read_text())
    (folder / "sshd_config").write_text(SSHD_CONFIG.format(folder=folder))
    (folder / "ssh_config").write_text(SSH_CONFIG.format(folder=folder))
    Path("/run/bin/ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {folder}/ssh_config "$@"\n')
    os.chmod("/run/bin/ssh", 0o755)
    os.mkdir("/run/sshd")
    with contextlib.ExitStack() as stack:
        made = [stack.enter_context(Host(name)) for name in ("ash", "birch", "cedar")]
        for host in made:
            sshd = host.start("/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config")
            stack.enter_context(sshd)
            eventually(lambda sshd=sshd: "listening" in sshd.output)
        yield made


@pytest.fixture
def hostfile(hosts, tmp_path):
    (tmp_path / "hosts").write_text("# The test hosts.\nash\nroot@birch\n\ncedar:2222\n")
    return tmp_path / "hosts"


@pytest.fixture(scope="session")
def s3(network, tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3"), HEAD) as server:
        yield server


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as made:
        made.start()
        yield made


@pytest.fixture(scope="session")
def local_model(tmp_path_factory):
    """What three workers train on one host."""
    folder = tmp_path_factory.mktemp("local")
    run("kvtrain", "train", "--workers=3", "--servers=1", "--job-dir", folder, *TRAINING)
    return (folder / "model.safetensors").read_bytes()


@pytest.fixture(scope="session")
def launched_result():
    """The hash that three of `WORKER` print on one host, under `kvtrain launch`."""
    return run("kvtrain", "launch", "-n", 3, "-s", 2, "--", PYTHON, WORKER).stdout.split()[-1]
