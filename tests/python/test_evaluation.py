"""`kvtrain evaluate`, weights, groups and dcn's statistics, against scikit-learn's figures."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from jobs import PROGRAM, run
from sklearn import metrics

import kvtrain


def clicks(rows, seed):
    """The label depends on a pair of ids, and on neither alone."""
    liking = np.random.default_rng(0).normal(0, 2, (40, 30))
    random = np.random.default_rng(seed)
    user, item = random.integers(0, 40, rows), random.integers(0, 30, rows)
    chance = 1 / (1 + np.exp(-liking[user, item]))
    return pd.DataFrame(
        {
            "user": user,
            "item": item,
            "w": random.integers(0, 4, rows),
            "label": (random.random(rows) < chance).astype(int),
        }
    )


def evaluate(job, data, *flags):
    return json.loads(run(PROGRAM, "evaluate", "--job-dir", job, "--data", data, *flags).stdout)


def train(folder, job, *flags, data="train.csv"):
    run(PROGRAM, "train", "--train", folder / data, "--job-dir", folder / job, *flags)
    return json.loads((folder / job / "summary.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clicks")
    for seed, (name, rows) in enumerate({"train": 8000, "more": 8000, "test": 2000}.items(), 1):
        clicks(rows, seed).to_csv(folder / f"{name}.csv", index=False)
    train(folder, "run", "--ignore=w", "--epochs=3")
    return folder


def test_training_and_evaluate_give_scikit_learns_figures(folder):
    flags = ["--weight=w", "--group=user"]
    summary = train(
        folder, "weighted", "--valid", folder / "test.csv", "--epochs=2", "-n", 2, *flags
    )
    test = pd.read_csv(folder / "test.csv")
    test["p"] = kvtrain.Predictor(folder / "weighted").predict_proba(test)[:, 1]
    users = [group for _, group in test.groupby("user")]
    expected = {
        "loss": metrics.log_loss(test.label, test.p, sample_weight=test.w),
        "accuracy": metrics.accuracy_score(test.label, test.p > 0.5, sample_weight=test.w),
        "auc": metrics.roc_auc_score(test.label, test.p, sample_weight=test.w),
        "group_auc": np.mean([metrics.roc_auc_score(each.label, each.p) for each in users]),
        "ndcg": np.mean([metrics.ndcg_score([each.label], [each.p]) for each in users]),
    }
    figures = evaluate(folder / "weighted", folder / "test.csv", *flags)
    assert figures == pytest.approx(expected | {"examples": 2000}, rel=1e-5)
    assert {name: summary[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_evaluate_takes_libsvm_and_amounts_and_refuses_rows_without_labels(folder, tmp_path):
    (tmp_path / "a.libsvm").write_text("".join(f"{i % 5} 1:{i % 5 + 1}\n" for i in range(300)))
    train(tmp_path, "run", "--task=regress", "--epochs=1", data="a.libsvm")
    output = run(PROGRAM, "predict", "--job-dir", tmp_path / "run", "--data", tmp_path / "a.libsvm")
    errors = pd.read_csv(io.StringIO(output.stdout)).prediction - np.arange(300) % 5
    rmse = evaluate(tmp_path / "run", tmp_path / "a.libsvm")["rmse"]
    assert rmse == pytest.approx(np.sqrt((errors**2).mean()))
    (tmp_path / "new.csv").write_text("user,item\n1,2\n")
    arguments = ["--job-dir", folder / "run", "--data", tmp_path / "new.csv"]
    assert "the column 'label'" in run(PROGRAM, "evaluate", *arguments, check=False).stderr


def test_the_default_model_learns_pairs_and_its_counts_stay_exact(folder):
    assert evaluate(folder / "run", folder / "test.csv")["auc"] > 0.75
    train(
        folder,
        "small",
        "--ignore=w",
        "--epochs=3",
        "--export-dtype=int8",
        "--compression=2bit-auto",
        "-n",
        2,
        "-s",
        2,
    )
    assert evaluate(folder / "small", folder / "test.csv")["auc"] > 0.75
    for job in ("run", "small"):
        assert totals(folder / job) == [8000, pd.read_csv(folder / "train.csv").label.sum()]


def test_a_table_of_free_text_gets_deepfm(tmp_path):
    rows = "".join(f"card {i} is {'late' if i % 2 else 'here'},{i % 2}\n" for i in range(100))
    (tmp_path / "train.csv").write_text("note,label\n" + rows)
    assert train(tmp_path, "run", "--epochs=1")["model"] == "deepfm"


def totals(job):
    return kvtrain.Predictor(job).lookup("kvtrain.statistics", [0])[0].tolist()


def test_a_new_run_adds_new_data_to_the_counts_and_counts_no_record_twice(tmp_path):
    records = clicks(9000, seed=1).assign(w=np.arange(9000))

    def count(job, rows, start=None):
        records[rows].to_csv(tmp_path / f"{job}.csv", index=False)
        flags = ["--init-from", tmp_path / start, "-n", 2] if start else []
        train(tmp_path, job, "--epochs=1", *flags, data=f"{job}.csv")
        return totals(tmp_path / job)[0]

    assert count("first", slice(4000)) == 4000
    assert count("same", slice(4000), "first") == 4000
    assert count("further", slice(4000, 7000), "first") == 7000
    assert count("overlapping", slice(6000, 9000), "further") == 3000
    assert count("older", slice(2000), "further") == 2000


def test_a_run_that_resumes_on_more_workers_keeps_its_batches_and_counts(folder):
    first = train(folder, "grown", "--ignore=w", "--epochs=1")
    more = train(folder, "grown", "--ignore=w", "--epochs=2", "--resume", "-n", 4)
    assert more["batch_size"] == first["batch_size"]
    assert totals(folder / "grown") == totals(folder / "run")
