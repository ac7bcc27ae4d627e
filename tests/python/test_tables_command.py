"""`kvtrain train` on CSV files, and `kvtrain predict`."""

import csv
import gzip
import io
import json
import struct

import numpy as np
import pytest
from jobs import PROGRAM, ROOT, run
from safetensors.numpy import load_file

CLICKS = ROOT / "build/release/benchmarks/clicks"


def train(folder, *flags):
    run(PROGRAM, "train", "--job-dir", folder, *flags)
    return json.loads((folder / "summary.json").read_text())


def predict(folder, data, *flags):
    output = run(PROGRAM, "predict", "--job-dir", folder, "--data", data, *flags).stdout
    return list(csv.DictReader(io.StringIO(output, newline="")))


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def write_ratings(path, count, seed):
    """Generated ratings: a user's taste times an item's traits, in the thousands."""
    tastes, traits = np.random.default_rng(0).normal(size=(2, 40, 2))
    users, items = np.random.default_rng(seed).integers(40, size=(2, count))
    ratings = 5000 + 1000 * (tastes[users] * traits[items]).sum(1)
    lines = [
        f"{user},{item},{rating:.1f}\n"
        for user, item, rating in zip(users, items, ratings, strict=True)
    ]
    path.write_text("user,item,Rating\n" + "".join(lines))
    return path


@pytest.mark.parametrize("model", ["deepfm", "dlrm"])
def test_the_figures_of_a_streamed_file_are_those_of_its_predictions(tmp_path, model):
    lines = run(CLICKS, "generate", 36_000).stdout.splitlines(keepends=True)
    data, valid = tmp_path / "criteo.gz", tmp_path / "valid"
    data.write_bytes(gzip.compress("".join(lines[:33_001]).encode(), compresslevel=1))
    valid.write_text("".join(lines[33_001:]))
    flags = [
        "--model",
        model,
        "--epochs=1",
        "--batch-size=128",
        "--compression=2bit-auto",
        "--min-count=3",
    ]
    summary = train(tmp_path / "run", "--train", data, "--valid", valid, "-n", 3, "-s", 2, *flags)
    assert (summary["train_examples"], summary["valid_examples"]) == (33_001, 2999)
    assert summary["auc"] > 0.75

    rows = predict(tmp_path / "run", valid, "--keep=label")
    chances, labels = column(rows, "p_1"), column(rows, "label")
    signs = np.sign(chances[labels == 1, None] - chances[labels == 0])
    assert summary["auc"] == pytest.approx((signs.mean() + 1) / 2, abs=1e-12)
    assert summary["accuracy"] == np.mean(column(rows, "prediction") == labels)
    assert summary["loss"] == pytest.approx(-np.log(np.where(labels, chances, 1 - chances)).mean())

    valid.write_text("".join(line.split("\t", 1)[1] for line in lines[33_001:]))
    assert (column(predict(tmp_path / "run", valid), "p_1") == chances).all()


@pytest.mark.parametrize("model", ["fm", "deepfm", "dlrm"])
def test_regression_learns_ratings_and_reports_them_in_their_own_units(tmp_path, model):
    data, valid = (
        write_ratings(tmp_path / "a.csv", 8000, 1),
        write_ratings(tmp_path / "b.csv", 500, 2),
    )
    summary = train(
        tmp_path / "run",
        "--train",
        data,
        "--valid",
        valid,
        "--label=rating",
        "--task=regress",
        "--epochs=5",
        "--model",
        model,
    )
    rows = predict(tmp_path / "run", valid, "--keep=RATING")
    assert list(rows[0]) == ["RATING", "prediction"]
    errors = column(rows, "prediction") - column(rows, "RATING")
    assert summary["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert summary["rmse"] < 0.3 * column(rows, "RATING").std()
    assert summary["accuracy"] is None


def test_two_workers_give_the_figures_of_one_with_twice_the_batch(tmp_path):
    data = write_ratings(tmp_path / "a.csv", 1001, 1)
    flags = [
        "--train",
        data,
        "--valid-fraction=0.2",
        "--label=rating",
        "--task=regress",
        "--model=fm",
        "--epochs=5",
    ]
    one = train(tmp_path / "one", *flags, "--batch-size=96")
    three = train(tmp_path / "three", *flags, "--batch-size=32", "-n", 3)
    assert one["valid_examples"] == three["valid_examples"]
    assert one["rmse"] == pytest.approx(three["rmse"], rel=1e-5)


def test_table_limits_reach_the_export(tmp_path):
    data = tmp_path / "a.libsvm"
    data.write_text("".join(f"{i % 2} {i % 2}:1 {100 + i}:1\n" for i in range(2000)))

    def ids_after(flag):
        train(tmp_path / flag, "--train", data, "--model=fm", "--epochs=1", flag)
        return load_file(tmp_path / flag / "model.safetensors")["factors.ids"]

    assert ids_after("--min-count=2").tolist() == [0, 1]
    assert len(ids_after("--max-rows=96")) == 96
    assert len(ids_after("--ttl-steps=2")) == 2 + 64 + 2000 % 64

    full = run(
        PROGRAM,
        "train",
        "--train",
        data,
        "--model=fm",
        "-n",
        2,
        "--server-memory=50kB",
        "--job-dir",
        tmp_path / "full",
        check=False,
    )
    assert full.returncode == 1
    assert "of the 50000 bytes that --server-memory allows" in full.stderr


def test_copied_text_stays_text_in_a_spreadsheet(tmp_path):
    notes = ["=1+1", "+x", "@SUM(A1)", "-2.5", 'say "a;b",\nplease']
    data = tmp_path / "a.csv"
    with data.open("w", newline="") as file:
        csv.writer(file).writerows(
            [["=note", "label"], *([note, "=yes" if "+" in note else "-1"] for note in notes * 20)]
        )
    train(tmp_path / "run", "--train", data, "--model=linear")
    rows = predict(tmp_path / "run", data, "--keep", "=note")[:5]
    assert list(rows[0]) == ["'=note", "prediction", "p_-1", "p_=yes"]
    assert [row["'=note"] for row in rows] == ["'=1+1", "'+x", "'@SUM(A1)", *notes[3:]]
    assert [row["prediction"] for row in rows] == ["'=yes", "'=yes", "-1", "-1", "-1"]


def test_a_failed_prediction_leaves_the_earlier_output_and_the_input_alone(tmp_path):
    data, output = write_ratings(tmp_path / "a.csv", 1000, 1), tmp_path / "out/predictions.csv"
    train(tmp_path / "run", "--train", data, "--label=rating", "--task=regress", "--epochs=1")
    command = [PROGRAM, "predict", "--job-dir", tmp_path / "run", "--data", data, "--output"]
    run(*command, output)
    earlier = output.read_text()
    assert earlier.count("\n") == 1001

    text = data.read_text() + "1,1\n"
    data.write_text(text)
    for target, message in [
        (output, "a.csv:1002: the record has 2 cells"),
        (tmp_path / "run/model.safetensors", "the model itself"),
        (data, "one of the files of --data"),
    ]:
        result = run(*command, target, check=False)
        assert (result.returncode, message in result.stderr) == (2, True)
    assert [path.read_text() for path in output.parent.iterdir()] == [earlier]
    assert data.read_text() == text


def test_a_cnn_predicts_from_its_export_alone(tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(4, size=500, dtype=np.uint8)
    images = random.integers(200, size=(500, 8, 8), dtype=np.uint8)
    images[np.arange(500), 2 * labels] += 30
    data = tmp_path / "a-images-idx3-ubyte"
    data.write_bytes(struct.pack(">4I", 0x803, 500, 8, 8) + images.tobytes())
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, 500) + labels.tobytes()
    )
    summary = train(tmp_path / "run", "--train", data, "--valid", data, "--model=cnn", "--epochs=2")
    model = (tmp_path / "run/model.safetensors").rename(tmp_path / "moved")
    rows = predict(model, data)
    chances = [float(row[f"p_{label}"]) for row, label in zip(rows, labels, strict=True)]
    assert summary["loss"] == pytest.approx(-np.log(chances).mean(), rel=1e-5)
