"""Embedding tables that start from a matrix or a safetensors file."""

import numpy as np
import pytest
import torch
from jobs import PROGRAM, launch, run, run_job, script
from safetensors.torch import load_file, save_file

import kvtrain.torch as kvt
from kvtrain.torch import pretrained

MATRIX = torch.arange(200.0).view(50, 4)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pretrained, "_PIECE_BYTES", 16 * (8 + 4 * 4))


def rows_in(table):
    return torch.from_numpy(table.contents().rows)


def test_any_kind_of_matrix_gives_what_torch_would(kv, tmp_path):
    np.save(tmp_path / "matrix.npy", MATRIX.numpy())
    save_file({"weight": MATRIX.bfloat16(), "bias": torch.ones(3)}, tmp_path / "file")
    sources = [
        torch.nn.Parameter(MATRIX),
        MATRIX.T.contiguous().T.half(),
        MATRIX.double().numpy(),
        MATRIX.tolist(),
        np.load(tmp_path / "matrix.npy", mmap_mode="r"),
        tmp_path / "file",
    ]
    ids = torch.tensor([[0, 49], [16, 15]])
    for name, source in enumerate(sources):
        module = kvt.Embedding.from_pretrained(kv, name, source)
        assert torch.equal(module(ids), MATRIX[ids])
        assert (len(module.table), module(ids).requires_grad) == (50, False)

    bags = kvt.EmbeddingBag.from_pretrained(
        kv, "bags", MATRIX, range(100, 150), freeze=False, mode="sum", padding_idx=100
    )
    assert bags.table.contents().ids.tolist() == list(range(101, 150))
    assert torch.equal(bags(ids + 100), torch.stack([MATRIX[49], MATRIX[16] + MATRIX[15]]))
    assert bags.touched_rows.requires_grad


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "int8"])
def test_an_exported_table_loads_with_its_ids(kv, tmp_path, dtype):
    ids, out = np.arange(-25, 25) * 2**40, tmp_path / "model"
    for name, matrix in ("a", MATRIX), ("b", -MATRIX):
        kv.table(name, 4).assign(ids, matrix)
    kv.save(tmp_path)
    run(PROGRAM, "checkpoint", "export", tmp_path, "--out", out, "--export-dtype", dtype)
    for name in "ab":
        kv.table(name, 4).delete(ids)

    tables = kvt.EmbeddingCollection(kv, {"a": 4, "c": 4})
    assert tables.load_pretrained("a", out)
    assert tables.load_pretrained("c", out, tensor="b.rows")
    assert tables.tables["c"].contents().ids.tolist() == ids.tolist()
    assert torch.equal(rows_in(tables.tables["c"]), -rows_in(tables.tables["a"]))
    bound = MATRIX.amax(1, keepdim=True) / 254 * 1.001 if dtype == "int8" else 0
    assert ((rows_in(tables.tables["a"]) - MATRIX).abs() <= bound).all()

    module = torch.nn.ModuleDict({"other": kvt.Embedding(kv, "b", 4)})
    module.load_state_dict({k: v for k, v in load_file(out).items() if k.startswith("b.")})
    assert torch.equal(rows_in(module["other"].table), rows_in(tables.tables["c"]))

    whole = out.read_bytes()
    out.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(ValueError, match="does not match its checksum"):
        tables.load_pretrained("a", out)


def test_mistakes_are_named(kv, tmp_path):
    module, path = kvt.Embedding(kv, "t", 4), tmp_path / "file"
    save_file({"x": MATRIX, "y": MATRIX.long()}, path)
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-1])
    (tmp_path / "text").write_text("the 0.1 0.2 0.3 0.4\n")
    for source, options, message in [
        (MATRIX[:, :3], {}, "rows of 4 values, not 3"),
        (MATRIX[0], {}, "a matrix of floating-point values"),
        (MATRIX.long(), {}, "a matrix of floating-point values"),
        (MATRIX, {"ids": [1, 2]}, "50 pretrained rows need a vector of as many ids"),
        (path, {}, "many matrices; pass one as tensor=: 'x', 'y'"),
        (path, {"tensor": "z"}, "no matrix 'z'"),
        (path, {"tensor": "y"}, "lacks 'y' as F64 or F32"),
        (tmp_path / "cut", {}, "cut off"),
        (tmp_path / "text", {}, "not a safetensors file"),
        (tmp_path / "absent", {}, "absent.*No such file"),
    ]:
        with pytest.raises(ValueError, match=message):
            module.load_pretrained(source, **options)
    assert len(module.table) == 0
    with pytest.raises(ValueError, match="holds only 49 of 50 pretrained rows"):
        module.load_pretrained(MATRIX, [*range(49), 0])


@pytest.mark.parametrize("resumes_first", [False, True])
def test_one_worker_sends_the_rows_and_a_resume_is_not_undone(tmp_path, resumes_first):
    def worker(kv):
        module = kvt.Embedding(kv, "t", 4)
        if resumes_first:
            kv.resume(tmp_path)
        before = kv.stats().pulls
        loaded = module.load_pretrained(MATRIX)
        calls = kv.stats().pulls - before
        if not resumes_first:
            kv.resume(tmp_path)
        rows = rows_in(module.table)
        kv.barrier()
        module.table.delete([0])
        module.table.assign([1], torch.zeros(1, 4))
        kv.save(tmp_path)
        return loaded, calls, rows

    (loaded, writers_calls, rows), (_, others_calls, others_rows) = run_job(worker)
    assert loaded
    assert others_calls < writers_calls
    assert torch.equal(rows, MATRIX)
    assert torch.equal(others_rows, MATRIX)
    for loaded, _, rows in run_job(worker):
        assert loaded != resumes_first
        assert torch.equal(rows, torch.cat([torch.zeros(1, 4), MATRIX[2:]]))


def test_a_restarted_worker_does_not_load_the_rows_again():
    text = """
        import os, time, numpy as np, kvtrain, kvtrain.torch as kvt
        with kvtrain.create() as kv:
            module, ones = kvt.Embedding(kv, "t", 1, kvtrain.optim.SGD(lr=1)), np.ones((1, 1), "f")
            loaded = module.load_pretrained(5 * ones)
            if not kv.restarted:
                module.table.push([0], ones)
                module.table.pull([0])
                # Until a heartbeat tells of the push, a death would start the whole job again.
                time.sleep(0.5)
                os.kill(os.getpid(), 9)
            print(loaded, module.table.pull([0]))
    """
    done = launch(*script(text), workers=1, flags=["--max-restarts", 1])
    assert done.stdout == "[worker 0] False [[4.]]\n"
