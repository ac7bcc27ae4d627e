"""`kvtrain.Predictor` answers as `kvtrain predict` does."""

import decimal
import gzip
import io
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from jobs import PROGRAM, run, script

import kvtrain


def train(folder, data, *flags):
    run(PROGRAM, "train", "--train", data, "--epochs=2", "--job-dir", folder / "run", *flags)
    output = run(PROGRAM, "predict", "--job-dir", folder / "run", "--data", data).stdout
    return folder / "run", pd.read_csv(io.StringIO(output), dtype={"prediction": str})


def sales():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Town": random.choice(["Besançon", "Malmö", "Lyon", None], 600),
            "user_id": 2**60 + random.integers(0, 30, 600),
            "size": random.choice([0.1, 0.7, 41], 600),
            "price": np.where(random.random(600) < 0.1, np.nan, random.normal(50, 9, 600).round(2)),
            "member": random.random(600) < 0.5,
        }
    )
    return frame.assign(label=np.where(frame.member ^ (frame.Town == "Lyon"), "yes", "no"))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    sales().to_csv(folder / "a.csv", index=False)
    return train(folder, folder / "a.csv", "--model=deepfm", "--text=size,user_id")


FORMS = {
    "pandas": lambda frame: frame[frame.columns[::-1]].rename(columns=str.upper),
    "nullable types": lambda frame: frame.convert_dtypes(),
    "narrow types": lambda frame: frame.astype({"Town": "category", "size": "float32"}),
    "Arrow": lambda frame: pa.Table.from_pandas(frame.astype({"size": "float32"})),
    "dicts": lambda frame: frame.to_dict("records"),
    "Polars": lambda frame: pl.from_pandas(frame.astype({"size": "float32"})),
    "arrays": lambda frame: {name: frame[name].to_numpy() for name in frame},
    "texts": lambda frame: pd.read_csv(io.StringIO(frame.to_csv()), dtype=str, na_filter=False),
    "decimals": lambda frame: frame.assign(
        user_id=frame.user_id.map(decimal.Decimal), size=frame["size"].map(str).map(decimal.Decimal)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_commands_answers(job, form):
    folder, expected = job
    predictor, data = kvtrain.Predictor(folder), FORMS[form](sales())
    probabilities = expected[[f"p_{name}" for name in predictor.classes]]
    np.testing.assert_allclose(predictor.predict_proba(data), probabilities, rtol=0, atol=1e-6)
    assert predictor.predict(data).tolist() == expected.prediction.tolist()


def test_bad_rows_are_named(job):
    predictor = kvtrain.Predictor(job[0])
    row = sales().to_dict("records")[0]
    assert predictor.predict_proba([]).shape == (0, 2)
    for data, error, message in [
        ([row, {"town": "Lyon"}], ValueError, r"row 1 lacks the columns \['member'"),
        ([row | {"TOWN": "Lyon"}], ValueError, "row 0 has column 'town' twice"),
        ([row, row | {"price": "cheap"}], ValueError, "row 1.*price.*cheap"),
        ([row | {"price": {}}], TypeError, "row 0, column 'price': dict is not"),
        ([row | {"Town": "\ud800"}], ValueError, "row 0, column 'town'"),
        ([[*row.values()]], TypeError, "row 0 is list, not a dict"),
        (row, TypeError, r"pass a single row as \[row\]"),
        ({name: [each] for name, each in row.items()} | {"size": []}, ValueError, "0 to 1 values"),
    ]:
        with pytest.raises(error, match=message):
            predictor.predict(data)
    with pytest.raises(ValueError, match="nowhere"):
        kvtrain.Predictor(job[0] / "nowhere")


def test_threads_share_a_predictor_and_torch_keeps_its_own(job):
    predictor, frame = kvtrain.Predictor(job[0]), sales()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(predictor.predict_proba, [frame] * 8))
    assert all(np.array_equal(each, answers[0]) for each in answers)

    beside_torch = """
        import sys, torch, kvtrain
        torch.set_num_threads(3)
        assert "openblas" not in open("/proc/self/maps").read().replace("scipy_openblas", "")
        row = dict(town="Lyon", user_id=1, size=41, price=9.5, member=True)
        kvtrain.Predictor(sys.argv[1]).predict([row])
        assert torch.ones(300, 300).mm(torch.ones(300, 300)).min() == 300
        assert torch.get_num_threads() == 3
    """
    run(sys.executable, *script(beside_torch), job[0])


def test_regression_on_ids_and_values(tmp_path):
    examples = [{i % 7: 1.0, 2**64 - 1: i / 100} for i in range(200)]
    lines = (" ".join(f"{id}:{value}" for id, value in each.items()) for each in examples)
    data = tmp_path / "a.libsvm"
    data.write_text("".join(f"{i * 0.37} {line}\n" for i, line in enumerate(lines)))
    folder, expected = train(tmp_path, data, "--task=regress")
    predictor = kvtrain.Predictor(folder)
    np.testing.assert_allclose(predictor.predict(examples), expected.prediction.astype(float), 1e-5)
    with pytest.raises(ValueError, match="no classes"):
        predictor.predict_proba(examples)


def test_images(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (80, 6, 6), np.uint8)
    data = tmp_path / "train-images-idx3-ubyte.gz"
    data.write_bytes(gzip.compress(struct.pack(">4i", 0x803, 80, 6, 6) + images.tobytes()))
    labels = struct.pack(">2i", 0x801, 80) + bytes([0, 1, 2, 1] * 20)
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    folder, expected = train(tmp_path, data, "--model=mlp")
    predictor = kvtrain.Predictor(folder)
    np.testing.assert_allclose(predictor.predict_proba(images), expected.iloc[:, 1:], atol=1e-6)
    with pytest.raises(TypeError, match="uint8"):
        predictor.predict(images / 255)


def test_rows_come_from_the_checkpoint_that_was_newest(kv, tmp_path):
    table = kv.table("items", 2)
    table.assign([-1, 7], np.array([[1, 2], [3, 4]], np.float32))
    kv.save(tmp_path)
    first = kvtrain.Predictor(tmp_path)
    table.delete([7])
    kv.save(tmp_path, keep=1)
    second = kvtrain.Predictor(tmp_path)
    assert (first.version, second.version, first.tables) == (1, 2, {"items": 2})
    assert first.lookup("items", [[7, 2**64 - 1]]).tolist() == [[[3, 4], [1, 2]]]
    assert second.lookup("items", [7]).tolist() == [[0, 0]]
    with pytest.raises(KeyError, match="no table 'users'"):
        first.lookup("users", [1])
