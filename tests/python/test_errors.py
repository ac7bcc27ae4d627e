import copy
import threading

import numpy as np
import pytest
import torch
from jobs import cluster, run_job

import kvtrain
from kvtrain import RowSparse, optim


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


MISTAKES = [
    (lambda kv: kv.push("w", ones(3, 2)), ValueError, r"'w'.* \(3, 2\), not \(2, 3\)"),
    (lambda kv: kv.pull("w", out=ones(6)), ValueError, r"'w'.* \(6,\), not \(2, 3\)"),
    (lambda kv: kv.init("w", ones(4)), ValueError, r"'w'.*\(4,\), not \(2, 3\)"),
    (lambda kv: kv.push("w", ones(2, 3, dtype="f8")), TypeError, "'w' holds float32.* float64"),
    (lambda kv: kv.push("w", torch.ones(2, 3).long()), TypeError, "'w'.*int64"),
    (lambda kv: kv.push("w", ones(2, 3, dtype=">f4")), TypeError, "'w'.*>f4"),
    (lambda kv: kv.init("n", ones(2, dtype=object)), TypeError, "'n'.*object"),
    (lambda kv: kv.init("n", [1.0, 2.0]), TypeError, r"'n'.*\(float\) is not an array"),
    (lambda kv: kv.init("n", None), TypeError, "'n'.*None"),
    (lambda kv: kv.push("w", torch.ones(2, 3).to_sparse()), TypeError, "'w'"),
    (lambda kv: kv.push("w", []), ValueError, "'w'.*empty list"),
    (lambda kv: kv.pushpull("w", np.broadcast_to(ones(), (2, 3))), ValueError, "'w'.*read-only"),
    (lambda kv: kv.pull("w", out=torch.ones(1).expand(2, 3)), ValueError, "'w'.*repeats"),
    (lambda kv: kv.push("absent", ones(1)), KeyError, "'absent'"),
    (lambda kv: kv.set_learning_rate(1, keys=["absent"]), KeyError, "'absent'"),
    (lambda kv: kv.pull(1.5), TypeError, "1.5"),
    (lambda kv: kv.init("", ones(1)), ValueError, "a name has from 1"),
    (lambda kv: kv.push(["w", "absent"], [ones(2, 3)] * 2), KeyError, "'absent'"),
    (lambda kv: kv.push(["w", "e"], [ones(2, 3)] * 2), ValueError, "'e'"),
    (lambda kv: kv.pushpull(["w", "e"], [ones(2, 3), None], [None, ones(1)]), ValueError, "'e'"),
    (lambda kv: kv.push(["w", "e"], [ones(2, 3)]), ValueError, "2 keys need as many values"),
    (lambda kv: kv.push("w", ones(2, 3), weight=-1), ValueError, "weight.*-1"),
    (lambda kv: kv.push("w", ones(2, 3), priority="high"), TypeError, "priority.*'high'"),
    (lambda kv: kv.push("w", RowSparse([0], ones(1, 3))), ValueError, "'w' has no rows"),
    (lambda kv: kv.push("e", RowSparse([1, 4], ones(2, 2))), ValueError, "'e'.*no row 4"),
    (lambda kv: kv.push("e", RowSparse([1], ones(2, 2))), ValueError, r"'e'.*not \(1, 2\)"),
    (lambda kv: kv.row_sparse_pull("e", row_ids=[-1]), ValueError, "'e'.*no row -1"),
    (lambda kv: kv.row_sparse_pull("e", row_ids=ones(1)), TypeError, "'e'.*float32"),
    (lambda kv: kv.table("t", 2).pull([1.0]), TypeError, "'t'.*1.0"),
    (lambda kv: kv.table("t", 2).pull(torch.ones(1).bfloat16()), TypeError, "'t'.*bfloat16"),
    (lambda kv: kv.table("t", 2).pull([2**64]), ValueError, "'t'.*18446744073709551616"),
    (lambda kv: kv.table("t", 2).push([1], ones(1, 3)), ValueError, r"'t'.*not \(1, 2\)"),
    (lambda kv: kv.pull(kv.table("t", 2).name), ValueError, "'t' is pushed and pulled by ids"),
    (lambda kv: kv.table("t", 0), ValueError, "dim"),
    (lambda kv: kv.table("t", 2, init="ones"), ValueError, "'ones'"),
    (lambda kv: kv.table("w", 2), ValueError, "'w' is declared as dense"),
    (lambda kv: kv.pushpull_staged("w"), ValueError, "'w' has no staged gradient"),
    (lambda kv: kv.set_optimizer(torch.optim.SGD([torch.ones(1)])), TypeError, "kvtrain.optim"),
    (lambda kv: kv.set_optimizer(optim.Adam(betas=(1, 0))), ValueError, "beta1 must be below 1"),
    (lambda kv: kv.set_optimizer(optim.SGD(lr="0.1")), TypeError, "lr must be a number"),
    (lambda kv: kv.set_gradient_compression("3bit"), ValueError, "'3bit'"),
    (lambda kv: kv.set_gradient_compression({"type": "2bit", "treshold": 1}), ValueError, "tresh"),
    (lambda kv: kv.set_gradient_compression({"type": "2bit", "threshold": 0}), ValueError, "thres"),
    (lambda kv: copy.deepcopy(kv), TypeError, "cannot be copied"),
]


@pytest.mark.parametrize(("mistake", "kind", "message"), MISTAKES)
def test_a_mistake_is_named_and_sends_nothing(kv, mistake, kind, message):
    kv.init("w", 0 * ones(2, 3))
    kv.init("e", 0 * ones(4, 2), row_sparse=True)
    with pytest.raises(kind, match=message):
        mistake(kv)
    assert not any(value.any() for value in kv.pull(["w", "e"]))
    assert kv.stats().pushes == 0
    assert kv.pushpull("w", ones(2, 3)).sum() == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"type": "dist"}, "unknown store type 'dist'"),
        ({"type": "dist_sync"}, "no scheduler is named"),
        ({"type": "local", "num_workers": 2}, "one worker"),
        ({"num_workers": 2}, "one worker"),
        ({"staleness": 2}, "staleness is for dist_ssp"),
        ({"timeout": 0}, "timeout must be between"),
        ({"scheduler": "no port"}, "no port"),
    ],
)
def test_create_names_a_wrong_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        kvtrain.create(**arguments)


def test_workers_of_a_launcher_do_not_train_alone(monkeypatch):
    with kvtrain.create() as kv:
        assert kv.type == "local"
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="WORLD_SIZE is 2, but no scheduler is named"):
        kvtrain.create()


def test_a_closed_store_says_so(kv):
    table = kv.table("t", 1)
    kv.close()
    kv.close()
    with pytest.raises(kvtrain.ClosedError, match="closed"):
        table.pull([1])


def test_a_stall_names_the_key_and_the_worker():
    stalled = threading.Event()

    def worker(kv):
        kv.init("b", ones(1))
        if kv.rank == 1:
            stalled.wait(20)
            return
        try:
            kv.pushpull("b", ones(1))
        finally:
            stalled.set()

    with pytest.raises(kvtrain.StalledError, match="key 'b' waits for worker 1"):
        run_job(worker, timeout=1)


def test_a_lost_server_is_an_error_that_names_it():
    with cluster(workers=1, servers=1) as (address, servers):
        kv = kvtrain.create(scheduler=address, timeout=1)
        kv.init("w", ones(1))
        servers[0].kill()
        servers[0].wait()
        with pytest.raises(kvtrain.Error, match="server 0"), kv:
            kv.pull("w")


def test_an_exception_in_a_with_block_reaches_the_other_workers():
    heard = []
    both_started = threading.Barrier(2)

    def worker(kv):
        both_started.wait(20)
        if kv.rank == 1:
            raise OSError("no data")
        with pytest.raises(kvtrain.JobError) as caught:
            kv.barrier()
        heard.append(str(caught.value))

    with pytest.raises(OSError, match="no data"):
        run_job(worker)
    assert "worker 1" in heard[0]
    assert "OSError: no data" in heard[0]
