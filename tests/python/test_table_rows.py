"""Rows that a program sets, deletes, looks for and scans, and rows that are stored as bf16."""

import copy

import numpy as np
import pytest
import torch
from jobs import PROGRAM, launch, run, run_job, script
from safetensors.numpy import load_file

import kvtrain.torch as kvt
from kvtrain import optim


def rows_of(ids, dim=2):
    return (np.asarray(ids)[..., None] % 1000 + np.arange(dim)).astype(np.float32)


def scanned(table, batch_size=100):
    return {
        int(id): row.tolist()
        for ids, rows in table.scan(batch_size)
        for id, row in zip(ids, rows, strict=True)
    }


@pytest.mark.parametrize("type", ["dist_sync", "dist_async"])
def test_random_calls_leave_what_a_dict_would_hold(type):
    def worker(kv):
        random = np.random.default_rng(0)
        pool = np.concatenate([[-(2**63), -1, 0, 2**63 - 1], random.integers(-999, 999, 300)])
        table, expected = kv.table("t", 2, optim.SGD(lr=1), init="zeros"), {}
        for _ in range(60):
            ids = random.choice(pool, random.integers(60))
            if (call := random.integers(3)) == 0:
                ids = random.permutation(np.unique(ids))
                table.assign(ids, rows_of(ids))
                expected |= dict(zip(ids.tolist(), rows_of(ids).tolist(), strict=True))
            elif call == 1:
                table.delete(ids)
                expected = {id: row for id, row in expected.items() if id not in ids}
            else:
                table.push(ids, np.ones((len(ids), 2), np.float32))
                for id in ids.tolist():
                    expected[id] = [value - 1 for value in expected.get(id, [0, 0])]
            assert table.contains(pool).tolist() == [id in expected for id in pool.tolist()]
            assert list(scanned(table, 7).items()) == sorted(expected.items())
        assert len(table) == len(expected) > 0

    run_job(worker, workers=1, type=type)


def test_ids_keep_their_shape_and_mistakes_change_nothing(kv):
    table = kv.table("t", 2, max_rows=480)
    assert list(table.scan()) == []
    table.assign(torch.tensor([[1, 2], [3, -1]]), torch.ones(2, 2, 2))
    assert table.contains([[1, 1], [4, 2**64 - 1]]).tolist() == [[True, True], [False, True]]
    assert (3 in table, 4 in table, table.contains([]).shape) == (True, False, (0,))
    with pytest.raises(ValueError, match="row 7 is given twice"):
        table.assign([7, 8, 7], rows_of([7, 8, 7]))
    with pytest.raises(ValueError, match=r"shape \(1, 3\), not \(1, 2\)"):
        table.assign([7], rows_of([7], 3))
    with pytest.raises(ValueError, match="raise max_rows"):
        table.assign(np.arange(1000), rows_of(np.arange(1000)))
    with pytest.raises(TypeError, match="ids must be integers"):
        table.delete([1.0])
    with pytest.raises(ValueError, match="batch_size"):
        table.scan(0)
    assert [ids.tolist() for ids, _ in table.scan(3)] == [[-1, 1, 2], [3]]


def test_assign_keeps_optimizer_state_and_delete_drops_it_with_the_count(kv):
    table, one = kv.table("t", 1, optim.Adagrad(lr=1), init="zeros"), np.ones((2, 1), np.float32)
    table.push([1, 2], one)
    table.delete([2])
    table.assign([1, 2], 0 * one)
    table.push([1, 2], one)
    assert table.pull([1, 2]).ravel() == pytest.approx([-(0.5**0.5), -1], abs=1e-3)

    counted = kv.table("counted", 1, optim.SGD(lr=1), min_count=2)
    counted.push([1, 2], one)
    counted.delete([2])
    counted.assign([3], one[:1])
    counted.push([1, 2], one)
    assert counted.contains([1, 2, 3]).tolist() == [True, False, True]


def test_calls_are_cut_into_requests_and_a_scan_may_delete_what_it_has_given(kv):
    # These rows take several requests, and several pages of each partition.
    table, ids = kv.table("t", 1024), np.arange(-6000, 6000) * 7
    table.assign(ids[::-1], rows_of(ids[::-1], 1024))
    assert table.contains(np.concatenate([ids, ids + 1])).tolist() == [1] * 12000 + [0] * 12000
    seen = []
    for batch, rows in table.scan(5000):
        assert np.array_equal(rows, rows_of(batch, 1024))
        table.delete(batch)
        seen.append(batch)
    assert [len(batch) for batch in seen] == [5000, 5000, 2000]
    assert np.array_equal(np.concatenate(seen), ids)
    assert len(table) == 0


@pytest.mark.parametrize("steps", [False, True])
def test_prefetched_rows_follow_any_workers_change(steps):
    def worker(kv):
        tables = kvt.EmbeddingCollection(kv, {"a": 2, "b": 2}, optim.SGD(lr=1), init="zeros")
        optimizer = kvt.DistributedOptimizer(torch.optim.SGD(tables.parameters(), 1), tables, kv)
        table, ids = tables.tables["a"], torch.arange(100)
        tables({"a": ids})["a"].sum().backward()
        optimizer.step()
        tables.prefetch({"a": ids})
        # It returns once the prefetch has, so both workers hold the old rows.
        len(table)
        kv.barrier()
        if kv.rank == 1:
            table.delete(ids[:50])
            table.assign(ids[90:], torch.full((10, 2), 7.0))
        if steps:
            tables({"b": ids})["b"].sum().backward()
            optimizer.step()
        else:
            kv.barrier()
        return tables({"a": ids})["a"][:, 0].tolist()

    assert run_job(worker) == [[0] * 50 + [-1] * 40 + [7] * 10] * 2


def test_a_workers_own_deletion_reaches_its_prefetch(kv):
    module, ids = kvt.Embedding(kv, "t", 2, init="zeros"), torch.tensor([1, 2])
    module.table.assign(ids, torch.ones(2, 2))
    module.prefetch(ids)
    module.table.delete([1])
    assert module(ids).tolist() == [[0, 0], [1, 1]]


def test_a_deletion_outlives_the_primary():
    text = """
        import json, os, subprocess, sys, numpy as np, kvtrain
        kv = kvtrain.create()
        table, ids = kv.table("t", 1), np.arange(1000)
        table.assign(ids, ids[:, None].astype(np.float32))
        table.delete(ids[::2])
        status = subprocess.check_output([sys.executable, "-m", "kvtrain", "status", "--json"])
        os.kill(next(n["pid"] for n in json.loads(status)["nodes"] if n["role"] == "server"), 9)
        assert table.contains(ids).tolist() == [False, True] * 500
        ((left, rows),) = table.scan()
        print(left.tolist() == rows.ravel().tolist() == ids[1::2].tolist())
    """
    done = launch(*script(text), workers=1, flags=["--replicas", 2])
    assert "server 0 (pid" in done.stderr
    assert done.stdout.endswith("True\n")


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_deletion_reaches_later_checkpoints_and_exports(tmp_path, dtype):
    ids, left = np.arange(250), {id: [id, id + 1] for id in range(3, 250)} | {1: [9, 10]}

    def first(kv):
        table = kv.table("t", 2, dtype=dtype)
        table.assign(ids, rows_of(ids))
        kv.save(tmp_path)
        table.delete([0, 1, 2])
        kv.save(tmp_path)
        table.assign([1], rows_of([9]))
        kv.save(tmp_path)

    def second(kv):
        table = kv.table("t", 2, dtype=dtype)
        kv.resume(tmp_path)
        return scanned(table)

    run_job(first, workers=1)
    assert run_job(second, workers=1, servers=1) == [left]
    run(PROGRAM, "checkpoint", "export", tmp_path, "--out", tmp_path / "model")
    model = load_file(tmp_path / "model")
    assert dict(zip(model["t.ids"].tolist(), model["t.rows"].tolist(), strict=True)) == left


def test_bf16_rows_round_to_nearest_when_assigned_and_keep_small_updates(kv):
    table, ids = kv.table("t", 16, optim.SGD(lr=1), dtype="bf16"), np.arange(200)
    values = torch.randn(200, 16, generator=torch.Generator().manual_seed(0))
    table.assign(ids, values)
    assert table.dtype == "bf16"
    assert np.array_equal(table.pull(ids), values.bfloat16().float())

    # Each update is a sixteenth of the spacing of bf16 values above 1.
    table.assign(ids, np.ones((200, 16), np.float32))
    for _ in range(128):
        table.push(ids, np.full((200, 16), -(2**-11), np.float32))
    assert table.pull(ids).mean() == pytest.approx(1 + 2**-4, abs=2e-3)

    with pytest.raises(ValueError, match="stored as bf16"):
        kv.table("t", 16)
    with pytest.raises(ValueError, match='dtype must be "fp32" or "bf16"'):
        kv.table("u", 16, dtype="fp16")


def test_a_copy_of_a_module_manages_its_own_rows_as_the_table_would(kv):
    module = kvt.EmbeddingBag(kv, "t", 2, dtype="bf16")
    module.table.assign([1, 2, 3], rows_of([1, 2, 3]))
    copied, ids = copy.deepcopy(module), torch.arange(6)[:, None]
    for table in module.table, copied.table:
        assert 2 in table
        table.delete([2, 9])
        table.assign([5, 1], rows_of([5, 1]) / 3)
        assert table.contains([[1, 2]]).tolist() == [[True, False]]
    assert list(scanned(copied.table, 2).items()) == list(scanned(module.table).items())
    assert torch.equal(copied(ids), module(ids))
