"""`kvtrain predict` on files that are written unlike the training data."""

import csv
import io

import numpy as np
import pytest
from jobs import PROGRAM, run

TOWNS = ["Besançon", "Malmö", "Gießen", "Évora"]


def write(path, rows, encoding="utf-8", delimiter=","):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def predict(model, data, *flags):
    return run(PROGRAM, "predict", "--job-dir", model, "--data", data, *flags, check=False)


def sales(count=200, town=TOWNS.__getitem__, user="u{}".format, price=str):
    rows = [[town(i % 4), user(i % 50), f"r{i}", price(900 + 7 * i), i % 2] for i in range(count)]
    return [["town", "user", "receipt", "price", "label"], *rows]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    data = write(folder / "a.csv", sales(400))
    run(PROGRAM, "train", "--train", data, "--epochs=1", "--job-dir", folder / "run")
    return folder / "run"


def test_another_case_notation_and_encoding_give_the_same_predictions(model, tmp_path):
    expected = predict(model, write(tmp_path / "a.csv", sales())).stdout
    assert expected.count("\n") == 201
    rows = sales(town=lambda i: TOWNS[i].upper(), price=lambda p: f"{p:_},00 €".replace("_", "."))
    data = write(tmp_path / "b.csv", rows, "cp1252", ";")
    assert "--encoding" in predict(model, data).stderr
    assert predict(model, data, "--encoding=cp1252").stdout == expected


@pytest.mark.parametrize("towns", [["FR", "SE", "DE", "PT"], [""] * 4])
def test_a_column_of_unknown_values_stops_it_before_any_output(model, tmp_path, towns):
    data = write(tmp_path / "a.csv", sales(town=towns.__getitem__))
    for flags in [[], ["--output", tmp_path / "out.csv"]]:
        result = predict(model, data, *flags)
        assert (result.returncode, result.stdout) == (2, "")
        assert "column 'town', 200 of 200 cells" in result.stderr
    assert list(tmp_path.iterdir()) == [data]
    assert predict(model, data, "--allow-unknown=Town").stdout.count("\n") == 201


@pytest.mark.parametrize(
    "rows",
    [
        sales(12, user="new{}".format),
        sales(user=lambda i: f"new{i % 3}"),
        sales(user=lambda i: f"u{i + 25}"),
        [[*row[:2], "next" + row[2] if i else row[2], *row[3:]] for i, row in enumerate(sales())],
    ],
    ids=["few rows", "few new users", "half new users", "values that never recurred"],
)
def test_values_that_may_well_be_new_do_not_stop_it(model, tmp_path, rows):
    assert predict(model, write(tmp_path / "a.csv", rows)).stdout.count("\n") == len(rows)


def test_libsvm_features_are_learnt_from_in_any_units(tmp_path):
    a, b, c = np.random.default_rng(0).uniform(size=(3, 3000))
    targets = a + 2 * b - c
    a[::500] = 1e6
    data = tmp_path / "train.txt"
    columns = zip(targets, a * 1e6, b * 1e-6, 1.7e9 + c * 1e6, strict=True)
    data.write_text("".join("{} 1:{} 2:{} 3:{}\n".format(*row) for row in columns))
    run(PROGRAM, "train", "--train", data, "--task=regress", "--job-dir", tmp_path / "run")
    predictions = np.loadtxt(io.StringIO(predict(tmp_path / "run", data).stdout), skiprows=1)
    assert np.abs(predictions - targets)[a < 1].max() < 0.05
