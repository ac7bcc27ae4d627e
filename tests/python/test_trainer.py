import json
import math
import re

import pytest
import torch
import torch_cases as cases
from jobs import PROGRAM, run, run_job
from safetensors import safe_open
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import kvtrain
import kvtrain.torch as kvt


def examples(count, seed=0):
    x = torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(x, (x[:, 0] + x[:, 1] * x[:, 2] > 0).long())


def trainer(kv, folder, model=None, loss_fn=nn.functional.cross_entropy, **options):
    model = model or cases.network()
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.5)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    return kvt.Trainer(model, optimizer, loss_fn, kv, folder, scheduler=scheduler, **options)


@pytest.mark.parametrize("workers", [1, 3, 8])
def test_1001_examples_count_as_1001(tmp_path, workers):
    train_set, valid_set = examples(1001), examples(1001, seed=1)
    seen = []

    class Watched(TensorDataset):
        def __getitem__(self, index):
            seen.append(index)
            return super().__getitem__(index)

    def worker(kv):
        watched = Watched(*train_set.tensors)
        return trainer(kv, tmp_path).fit(watched, valid_set, epochs=2, check_data=False)

    summaries = run_job(worker, workers=workers)
    assert summaries == [json.loads((tmp_path / "summary.json").read_text())] * workers
    assert sorted(seen) == sorted(2 * list(range(1001)))

    model = cases.network(seed=9)
    model.load_state_dict(load_file(tmp_path / "model.safetensors"))
    x, y = valid_set.tensors
    scores = model(x).detach().diff().flatten()
    summary = summaries[0]
    assert (summary["train_examples"], summary["valid_examples"]) == (2002, 1001)
    assert summary["accuracy"] == ((scores > 0) == y).sum().item() / 1001
    assert summary["loss"] == pytest.approx(cases.loss_of(model, x, y).item())
    assert summary["auc"] == pytest.approx((scores[y == 1, None] > scores[y == 0]).double().mean())


def test_two_workers_train_on_what_one_does_with_twice_the_batch(kv, tmp_path):
    def fit(store):
        folder = tmp_path / str(store.num_workers)
        trainer(store, folder, scheduler_interval="step").fit(
            examples(200), epochs=3, batch_size=64 // store.num_workers
        )
        return load_file(folder / "model.safetensors")

    torch.testing.assert_close(run_job(fit)[0], fit(kv), atol=1e-6, rtol=0)


def test_the_job_folder_is_that_of_kvtrain_train(kv, tmp_path, capfd):
    data = tmp_path / "data.libsvm"
    data.write_text("1 1:1\n0 2:1\n" * 100)
    built_in, own = tmp_path / "built-in", tmp_path / "own"
    run(
        PROGRAM,
        "train",
        "--train",
        data,
        "--valid",
        data,
        "--epochs=2",
        "--batch-size=2",
        "--job-dir",
        built_in,
    )
    trainer(kv, own).fit(examples(200), examples(50), epochs=2, batch_size=2)
    assert "epoch 2/2  train loss" in capfd.readouterr().out

    def outline(folder):
        with safe_open(folder / "model.safetensors", "np") as model:
            has_version = "kvtrain_format" in model.metadata()
        return (
            {re.split("[.-]", path.name)[0] for path in folder.rglob("*")},
            [
                name
                for name in json.loads((folder / "summary.json").read_text())
                if name != "classes"
            ],
            [
                list(json.loads(line))
                for line in (folder / "metrics.jsonl").read_text().splitlines()
            ],
            EventAccumulator(str(folder)).Reload().Tags()["scalars"],
            has_version,
        )

    (built_in / "report.html").unlink()
    assert outline(own) == outline(built_in)


def test_a_compressed_run_exports_tables_and_buffers_alike_on_any_number_of_servers(tmp_path):
    ids = torch.randint(-20, 20, (240, 2), generator=torch.Generator().manual_seed(0))

    def exported(servers):
        def worker(kv):
            layers = [kvt.EmbeddingBag(kv, "words", 8), nn.BatchNorm1d(8), cases.network()]
            dataset = TensorDataset(ids, (ids.sum(1) > 0).long())
            model = cases.seeded(nn.Sequential(*layers), kv.rank)
            trainer(kv, tmp_path, model, compression="2bit-auto", overwrite=True).fit(
                dataset, dataset, epochs=1
            )
            return kv.pull("2.0.weight", exact=True), model[0].table.pull(range(-20, 20))

        weights, rows = run_job(worker, servers=servers)[0]
        tensors = load_file(tmp_path / "model.safetensors")
        assert (tensors["2.0.weight"].numpy() == weights).all()
        assert tensors["words.ids"].tolist() == list(range(-20, 20))
        assert (tensors["words.rows"].numpy() == rows).all()
        assert tensors["1.num_batches_tracked"].item() == 2
        return (tmp_path / "model.safetensors").read_bytes()

    assert exported(1) == exported(3)


@pytest.mark.parametrize("loss_fn", [nn.BCEWithLogitsLoss(), nn.BCELoss(), nn.MSELoss()])
def test_accuracy_is_given_for_one_logit_and_not_for_regression(kv, tmp_path, loss_fn):
    x = examples(300).tensors[0]
    classes = not isinstance(loss_fn, nn.MSELoss)
    dataset = TensorDataset(x, (x[:, :1] > 0).float() if classes else x[:, :1])
    layers = [nn.Linear(8, 1)] + [nn.Sigmoid()] * isinstance(loss_fn, nn.BCELoss)
    model = cases.seeded(nn.Sequential(*layers), 0)
    summary = trainer(kv, tmp_path, model, loss_fn).fit(dataset, dataset, epochs=5, batch_size=8)
    assert summary["accuracy"] > 0.95 if classes else summary["accuracy"] is None
    assert ("auc" in summary) == classes


def test_a_loss_of_chances_is_recognised_by_its_outputs(kv, tmp_path):
    x = examples(300).tensors[0]
    dataset = TensorDataset(x, (x[:, :1] > 0).float())
    model = cases.seeded(nn.Sequential(nn.Linear(8, 1), nn.Sigmoid()), 0)
    fitter = trainer(kv, tmp_path, model, lambda output, y: nn.BCELoss()(output, y))
    assert fitter.fit(dataset, dataset, epochs=5, batch_size=8)["accuracy"] > 0.95


def test_ignored_labels_do_not_count_and_batch_norm_never_gets_one_example(kv, tmp_path):
    x, y = examples(65).tensors
    y[:11] = -100
    model = nn.Sequential(nn.BatchNorm1d(8), cases.network())
    summary = trainer(kv, tmp_path, model).fit(examples(65), TensorDataset(x, y), 1, batch_size=8)
    assert summary["train_examples"] == summary["valid_examples"] == 65
    assert summary["loss"] == pytest.approx(cases.loss_of(model, x, y).item())


def test_mistakes_are_named_and_lose_nothing(kv, tmp_path):
    first = trainer(kv, tmp_path)
    with pytest.raises(TypeError, match=r"train_set must be a dataset.*DataLoader"):
        first.fit(DataLoader(examples(4)))
    with pytest.raises(ValueError, match="valid_set is empty"):
        first.fit(examples(4), examples(0))
    summary = first.fit(examples(4))
    with pytest.raises(ValueError, match="holds another run"):
        first.fit(examples(8))
    assert json.loads((tmp_path / "summary.json").read_text()) == summary


def test_workers_with_different_data_are_told(tmp_path):
    with pytest.raises(ValueError, match="train_set is 10 on worker 0 and 11 on worker 1"):
        run_job(lambda kv: trainer(kv, tmp_path).fit(examples(10 + kv.rank)))


def test_a_loss_that_is_not_finite_fails_the_job(kv, tmp_path):
    with pytest.raises(kvtrain.JobError, match="not finite at step 1"):
        trainer(kv, tmp_path, loss_fn=lambda output, _: output.sum() * math.inf).fit(examples(4))
    assert not (tmp_path / "summary.json").exists()
