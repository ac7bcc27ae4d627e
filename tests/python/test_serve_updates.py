"""`kvtrain serve` while its job saves, prunes, is damaged and starts again."""

import csv
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from jobs import PROGRAM, ROOT, run
from model_server import eventually, predicted, serving, train_on_visits, visits, write_csv
from numpy.testing import assert_allclose, assert_array_equal
from s3_proxy import S3Proxy
from safetensors.numpy import load_file

import kvtrain
import kvtrain.torch as kvt

sys.path.insert(0, str(ROOT / "benchmarks"))
import torch_peers

FIXTURES = ROOT / "tests/fixtures"
IDS = (np.arange(8000) - 4000) * (2**63 // 4001)
DIM = 16
ROWS = visits(20, 1)
SKIPPED = 'updates_total{outcome="skipped"}'


class Saver:
    """A table that is large enough for deltas. Each save changes some rows and deletes others."""

    def __init__(self, kv, folder, **options):
        self.kv, self.folder = kv, folder
        self.table = kv.table("user/ids", DIM, optimizer=kvtrain.optim.Adagrad(lr=0.1), **options)
        self.saved = {}

    def save(self, **options):
        """Returns the checkpoint's number."""
        random = np.random.default_rng(len(self.saved))
        ids = random.choice(IDS, 200, False) if self.saved else IDS
        self.table.push(ids, random.normal(size=(len(ids), DIM)).astype(np.float32))
        self.table.delete(ids[:20])
        self.kv.save(self.folder, **options)
        contents, rows = self.table.contents(), np.zeros((len(IDS), DIM), np.float32)
        rows[np.searchsorted(IDS, contents.ids)] = contents.rows
        self.saved[len(self.saved) + 1] = rows
        return len(self.saved)

    def check(self, server, step=1):
        """Returns the version that is served, having checked its rows."""
        answer = server.answer("/tables/user/ids/lookup", {"ids": IDS[::step].tolist()})
        rows = self.saved[answer["version"]][::step]
        assert_array_equal(np.array(answer["rows"], np.float32), rows)
        assert_array_equal(answer["found"], rows.any(1))
        return answer["version"]

    def path(self, number):
        return self.folder / f"checkpoint-{number:06}"


def mapped_files(server):
    lines = Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
    return [line.split(maxsplit=5)[5] for line in lines if line.count("/") > 1]


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_it_waits_for_a_job_and_then_serves_each_checkpoint(kv, tmp_path, dtype):
    saver = Saver(kv, tmp_path / "run/checkpoints", dtype=dtype)
    with serving(tmp_path / "run", ready=False) as server:
        assert server.request("/v2/health/live")[0] == 200
        for path, body in [("/v2/health/ready", None), ("/predict", {"rows": []})]:
            assert server.request(path, body)[0] == 503
        assert not (tmp_path / "run").exists()

        for _ in range(12):
            server.await_version(number := saver.save(keep=1))
            assert saver.check(server, 3) == number
        assert '"base"' in (saver.path(12) / "manifest.json").read_text()
        assert server.answer("/tables") == {"tables": {"user/ids": {"dim": DIM}}, "version": 12}
        assert "kvtrain train" in server.request("/predict", {"rows": []})[1]["error"]

        server.await_version(saver.save(keep=1, whole=True))
        eventually(lambda: not any(name.endswith("(deleted)") for name in mapped_files(server)))
        shutil.rmtree(saver.path(13))
        assert saver.check(server) == 13
        assert server.errors() == ""


def test_an_update_reads_only_its_own_files(kv, tmp_path):
    saver = Saver(kv, tmp_path)
    saver.save()
    with serving(tmp_path) as server:
        with server.frozen():
            saver.save()
            shutil.rmtree(saver.path(1))
        server.await_version(2)
        assert saver.check(server) == 2


def test_no_answer_mixes_versions(kv, tmp_path):
    saver, done = Saver(kv, tmp_path), threading.Event()
    saver.save()

    def ask():
        answers = []
        while not done.is_set():
            answers.append(server.answer("/tables/user/ids/lookup", {"ids": IDS[::40].tolist()}))
        return answers

    with serving(tmp_path) as server, ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(ask) for _ in range(3)]
        try:
            for _ in range(12):
                server.await_version(saver.save(keep=1))
        finally:
            done.set()
        answers = [answer for asker in askers for answer in asker.result()]
    assert len({answer["version"] for answer in answers}) > 3
    for answer in answers:
        assert_array_equal(np.float32(answer["rows"]), saver.saved[answer["version"]][::40])


DAMAGE = {
    "a bit": ("partition-7-*", lambda whole: whole[:-1] + bytes([whole[-1] ^ 1])),
    "half a file": ("partition-7-*", lambda whole: whole[: len(whole) // 2]),
    "no file": ("partition-7-*", None),
    "half a manifest": ("manifest.json", lambda whole: whole[: len(whole) // 2]),
    "no manifest": ("manifest.json", None),
    "the extra": ("worker-*", lambda whole: whole[:-1]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_update_is_reported_once_and_applied_if_it_becomes_whole(kv, tmp_path, damage):
    saver = Saver(kv, tmp_path)
    saver.save()
    with serving(tmp_path) as server:
        with server.frozen():
            pattern, change = DAMAGE[damage]
            file = next(saver.path(saver.save()).glob(pattern))
            whole = file.read_bytes()
            file.write_bytes(change(whole)) if change else file.unlink()
        eventually(lambda: server.metric(SKIPPED) == 1)
        assert saver.check(server, 7) == 1
        with serving(tmp_path) as latecomer:
            assert saver.check(latecomer, 7) == 1

        file.write_bytes(whole)
        server.await_version(2)
        assert saver.check(server, 7) == 2
        assert server.metric(SKIPPED) == 1
        (warning,) = eventually(server.errors).splitlines()
        assert f"{file} is damaged" in warning


def test_what_builds_on_damage_is_passed_over_until_a_whole_checkpoint(kv, tmp_path):
    saver = Saver(kv, tmp_path)
    saver.save()
    with serving(tmp_path) as server:
        with server.frozen():
            saver.save()
            file = next(saver.path(saver.save()).glob("partition-0-*"))
            file.write_bytes(bytes(file.stat().st_size))
            saver.save(keep=10)
        server.await_version(2)
        assert server.metric(SKIPPED) == 2
        server.await_version(saver.save(whole=True))
        assert saver.check(server) == 5


def test_a_job_in_a_bucket_is_only_read_and_leaves_no_file(kv, s3, tmp_path):
    saver = Saver(kv, f"{s3.url}/checkpoints")
    with S3Proxy(s3.port) as proxy:
        variables = os.environ | {"AWS_ENDPOINT_URL": proxy.endpoint, "TMPDIR": str(tmp_path)}
        with serving(s3.url, ready=False, env=variables) as server:
            for _ in range(3):
                server.await_version(number := saver.save(keep=1))
                assert saver.check(server, 3) == number
            s3.delete(s3.url)
            assert saver.check(server) == 3
            assert any(name.startswith(str(tmp_path)) for name in mapped_files(server))
            assert list(tmp_path.iterdir()) == []
            assert server.metric(SKIPPED) == 0
    assert {request.split()[0] for request in proxy.passed} == {"GET", "HEAD"}
    downloads = [each for each in proxy.passed if each.startswith("GET") and "/partition-" in each]
    assert len(downloads) == len(set(downloads)) == 3 * 48


def test_a_run_is_followed_as_it_finishes_resumes_and_is_overwritten(tmp_path):
    job, data = tmp_path / "run", write_csv(tmp_path / "new.csv", ROWS)

    def await_model(model):
        expected = predicted(model, data)

        def is_served():
            actual = server.predict(ROWS)
            return actual.shape == expected.shape and abs(actual - expected).max() < 1e-6

        eventually(is_served)
        return expected

    train_on_visits(job, "bought", "--epochs=2", "--export-dtype=int8")
    with serving(job) as server:
        exported = await_model(job / "model.safetensors")

        # As a resumed run leaves it, once it has saved.
        newest = max(job.glob("checkpoints/checkpoint-*"))
        (job / "summary.json").unlink()
        os.utime(job / "model.safetensors", (1, 1))
        run(PROGRAM, "checkpoint", "export", newest, "--out", tmp_path / "exact")
        os.utime(newest / "manifest.json")
        assert abs(await_model(tmp_path / "exact") - exported).max() > 1e-5
        assert_array_equal(predicted(job, data), predicted(tmp_path / "exact", data))

        train_on_visits(job, "size", "--epochs=1", "--overwrite")
        assert await_model(job / "model.safetensors").shape == (20, 3)


def test_a_new_run_with_lower_numbers_is_followed(tmp_path):
    with kvtrain.create("local", timeout=20) as kv:
        first = Saver(kv, tmp_path / "run")
        for _ in range(3):
            first.save()
    with serving(tmp_path / "run") as server, kvtrain.create("local", timeout=20) as kv:
        for number in (3, 2, 1):
            first.path(number).rename(tmp_path / str(number))
            assert first.check(server, 7) == 3
        second = Saver(kv, tmp_path / "run", dtype="bf16")
        server.await_version(second.save())
        assert second.check(server) == 1


def test_a_model_file_may_be_written_over(tmp_path):
    one, other = (FIXTURES / f"release-0.1/csv-{name}.safetensors" for name in ("fm", "regression"))
    file = shutil.copy(one, tmp_path / "model")
    with serving(file) as server:
        rows = [{each["name"]: None for each in server.answer("/v2/models/a")["inputs"]}]
        before = server.predict(rows)
        file.write_bytes(b"")
        eventually(lambda: server.metric(SKIPPED) == 1)
        assert_array_equal(server.predict(rows), before)
        shutil.copy(other, file)
        eventually(lambda: server.answer("/v2/models/a")["classes"] == [])


@pytest.mark.parametrize("name", ["checkpoint-version1", "checkpoint-version2"])
def test_released_checkpoints_give_the_rows_of_their_exports(tmp_path, name):
    run(PROGRAM, "checkpoint", "export", FIXTURES / name, "--out", tmp_path / "exported")
    tensors = load_file(tmp_path / "exported")
    with serving(FIXTURES / name) as server:
        (table,) = server.answer("/tables")["tables"]
        ids = tensors[f"{table}.ids"]
        path = "/tables/" + "".join(f"%{byte:02x}" for byte in table.encode()) + "/lookup"
        for given in (ids.tolist(), ids.view(np.uint64).tolist(), [*map(str, ids)]):
            answer = server.answer(path, {"ids": [*given, 0]})
            assert answer["found"] == [True] * len(ids) + [False]
            assert_array_equal(np.float32(answer["rows"][:-1]), tensors[f"{table}.rows"])


def test_a_stopped_run_of_the_first_release_predicts_as_its_export(tmp_path):
    job, data = FIXTURES / "release-0.1/csv-fm-stopped", FIXTURES / "release-0.1/shop-new.csv"
    run(PROGRAM, "checkpoint", "export", job, "--out", tmp_path / "exported")
    with serving(job) as server, data.open(encoding="utf-8") as file:
        actual = server.predict(list(csv.DictReader(file)))
    assert_allclose(actual, predicted(tmp_path / "exported", data), rtol=0, atol=1e-6)


def test_a_checkpoint_has_the_statistics_of_batch_norm(tmp_path):
    images, labels = torch_peers.generate_images(128, 0)
    data = torch_peers.write_idx(tmp_path, "train", images, labels)
    run(PROGRAM, "train", "--train", data, "--model=cnn", "--epochs=1", "--job-dir", tmp_path / "a")
    with serving(tmp_path / "a/checkpoints") as server:
        actual = server.predict(images.tolist())
    assert_allclose(actual, predicted(tmp_path / "a", data), rtol=0, atol=1e-6)


def test_the_tables_of_a_pytorch_model_are_served_from_its_checkpoints_and_its_export(kv, tmp_path):
    ids = torch.tensor([[3, -(2**62) - 1], [2**63 - 1, 3]])
    items = kvt.EmbeddingBag(kv, "items", dim=4)
    model = torch.nn.Sequential(items, torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trainer = kvt.Trainer(model, optimizer, torch.nn.MSELoss(), kv, tmp_path)
    trainer.fit(torch.utils.data.TensorDataset(ids, torch.ones(2, 1)), epochs=2)
    contents = items.table.contents()
    assert len(contents.ids) == 3
    for path in (tmp_path, tmp_path / "checkpoints"):
        with serving(path) as server:
            answer = server.answer("/tables/items/lookup", {"ids": contents.ids.tolist()})
        assert_array_equal(np.float32(answer["rows"]), contents.rows)
