import numpy as np
import pytest
from jobs import run_job

import kvtrain


def test_values_and_bytes_come_back_by_rank():
    sent = [{"loss": 0.1, "ids": (2**63, -1), "name": "é\ud800"}, b"j\x00\xff", None]
    expected = [{"loss": 0.1, "ids": [2**63, -1], "name": "é\ud800"}, b"j\x00\xff", None]
    assert run_job(lambda kv: kv.all_gather(sent[kv.rank]), workers=3) == [expected] * 3


def test_a_worker_that_has_joined_is_missing_and_can_read_the_result_later():
    def worker(kv):
        during = kv.all_gather(None, tag="epoch", missing="gone") if kv.rank == 1 else None
        kv.join()
        return during, kv.last_gather(tag="epoch", missing="gone"), kv.last_gather()

    result, untagged = ["gone", None], [None, None]
    assert run_job(worker) == [(None, result, untagged), (result, result, untagged)]


def test_numpy_values_are_gathered_as_their_python_ones():
    with kvtrain.create("local") as kv:
        sent = {"count": np.int64(3), "mean": np.float32(0.5), "each": np.eye(2, dtype=int)}
        assert kv.all_gather(sent) == [{"count": 3, "mean": 0.5, "each": [[1, 0], [0, 1]]}]


def test_other_objects_are_refused_and_send_nothing():
    with kvtrain.create("local") as kv:
        with pytest.raises(TypeError, match=r"bytes, or a value that JSON holds.*set"):
            kv.all_gather({1, 2})
        assert kv.last_gather(missing=0) == [0]
        assert kv.all_gather(bytearray(b"ok")) == [b"ok"]


def test_a_checkpoint_has_no_trace_of_a_gather(tmp_path):
    with kvtrain.create("local") as kv:
        kv.init("w", np.ones(2))
        kv.all_gather("before")
        kv.save(tmp_path)
    with kvtrain.create("local") as kv:
        kv.init("w", np.zeros(2))
        kv.load(tmp_path, strict=True)
        assert kv.last_gather() == [None]
