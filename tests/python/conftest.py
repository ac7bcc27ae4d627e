import os
import resource
import sys

import pytest
from jobs import ROOT, run
from s3_server import S3Server

import kvtrain

# Each of a test's workers is a thread or a process of its own.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A store holds descriptors until it is collected, and tests of floods open thousands.
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


@pytest.fixture
def kv():
    with kvtrain.create("local", timeout=20) as store:
        yield store


@pytest.fixture(scope="session", autouse=True)
def starting_s3_server(request, tmp_path_factory):
    """If a test names the server, it warms up while the first ones run."""
    server = S3Server(tmp_path_factory.mktemp("s3"))
    if any("s3_server" in item.fixturenames for item in request.session.items):
        server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def s3_server(starting_s3_server):
    with starting_s3_server as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The server, with a new prefix as its `url`. The environment leads to it and nowhere else."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in s3_server.env.items():
        monkeypatch.setenv(name, value)
    s3_server.next_url()
    return s3_server


@pytest.fixture(scope="session")
def wheel():
    wheels = list(ROOT.glob(os.environ.get("KVTRAIN_TEST_WHEEL", "dist/kvtrain-*.whl")))
    assert len(wheels) == 1, "run `make wheel` first"
    return wheels[0]


@pytest.fixture(scope="session")
def environment(wheel, tmp_path_factory):
    """A new virtual environment with the wheel in it."""
    folder = tmp_path_factory.mktemp("a new place") / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", wheel)
    return folder
