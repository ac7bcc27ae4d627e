import os

import pytest

import kvtrain

# Each of a test's workers is a thread or a process of its own.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def kv():
    with kvtrain.create("local", timeout=20) as store:
        yield store
