import os
import sys

import pytest
from jobs import ROOT, run

import kvtrain

# Each of a test's workers is a thread or a process of its own.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def kv():
    with kvtrain.create("local", timeout=20) as store:
        yield store


@pytest.fixture(scope="session")
def wheel():
    wheels = list(ROOT.glob("dist/kvtrain-*.whl"))
    assert len(wheels) == 1, "run `make wheel` first"
    return wheels[0]


@pytest.fixture(scope="session")
def environment(wheel, tmp_path_factory):
    """A new virtual environment with the wheel in it."""
    folder = tmp_path_factory.mktemp("a new place") / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", wheel)
    return folder
