"""`kvtrain.Classifier` and `kvtrain.Regressor`."""

import io
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from jobs import PROGRAM, run
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import kvtrain

NOT_APPLICABLE = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows make other batches and steps"
}


def viewings(rows=600):
    random = np.random.default_rng(0)
    genres = ["Action", "Comedy", "Drama", "War"]
    frame = pd.DataFrame(
        {
            "Shop": pd.Categorical(random.integers(0, 5, rows)),
            "seen": pd.Timestamp("2024-01-01", tz="Europe/Paris")
            + pd.to_timedelta(random.integers(0, 10**7, rows), "s"),
            "wait": pd.to_timedelta(random.integers(0, 999, rows), "ms"),
            "genres": [
                list(map(str, random.choice(genres, random.integers(3)))) for _ in range(rows)
            ],
            "price": np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows)),
        }
    )
    liked = frame.genres.map(lambda each: "War" in each) | (frame.Shop == 3)
    return frame, pd.Series(np.where(liked, "Yes", "no"), name="liked")


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_scikit_learns_own_checks_pass(kind):
    estimator = getattr(kvtrain, kind)(epochs=6)
    results = check_estimator(estimator, expected_failed_checks=NOT_APPLICABLE, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_pandas_polars_and_arrow_give_one_model_which_learns_from_lists():
    frame, liked = viewings()
    first = kvtrain.Classifier(epochs=8).fit(frame, liked)
    assert first.score(frame, liked) > 0.99
    assert list(first.classes_) == ["Yes", "no"]
    assert "text: about 5 different<" in first.report_
    for other in (pa.Table.from_pandas(frame), pl.from_pandas(frame)):
        fitted = kvtrain.Classifier(epochs=8, text=["Shop"]).fit(other, liked.to_numpy())
        np.testing.assert_array_equal(fitted.predict_proba(other), first.predict_proba(frame))
    reordered = frame[frame.columns[::-1]]
    np.testing.assert_array_equal(first.predict(reordered), first.predict(frame))


def test_the_file_is_the_commands_and_loads_again(tmp_path):
    frame, liked = viewings()
    frame = frame.drop(columns="wait")
    fitted = kvtrain.Classifier(epochs=2).fit(frame, liked == "Yes")
    expected = fitted.predict_proba(frame)
    fitted.save(tmp_path / "model.safetensors")
    frame.assign(liked=liked == "Yes").to_parquet(tmp_path / "a.parquet")
    data = tmp_path / "a.parquet"
    output = run(PROGRAM, "predict", "--job-dir", tmp_path, "--data", data).stdout
    np.testing.assert_allclose(pd.read_csv(io.StringIO(output)).p_True, expected[:, 1], rtol=1e-12)
    flags = ["--label=liked", "--text=shop", "--epochs=2", "--job-dir", tmp_path / "run"]
    run(PROGRAM, "train", "--train", data, *flags)
    for copy in (
        kvtrain.Classifier.load(tmp_path / "model.safetensors"),
        kvtrain.Classifier.load(tmp_path / "run"),
        pickle.loads(pickle.dumps(fitted)),
    ):
        np.testing.assert_array_equal(copy.predict_proba(frame), expected)
        assert copy.classes_.tolist() == [False, True]
    with pytest.raises(ValueError, match="not the model of a Regressor"):
        kvtrain.Regressor.load(tmp_path)


def test_it_works_in_a_pipeline_under_cross_validation():
    frame, liked = viewings()
    choose = make_column_transformer(("passthrough", ["Shop", "genres"]))
    pipeline = make_pipeline(choose.set_output(transform="pandas"), kvtrain.Regressor(epochs=10))
    assert cross_val_score(pipeline, frame, 100.0 * (liked == "Yes"), cv=3).min() > 0.9


def test_weights_and_a_validation_set_reach_the_trainer():
    x, y = np.zeros((400, 1)), np.arange(400) % 2
    fitted = kvtrain.Classifier(epochs=20).fit(x, y, sample_weight=1 + 3 * y)
    assert fitted.predict_proba(x[:1])[0, 1] == pytest.approx(0.8, abs=0.03)
    validated = kvtrain.Classifier(epochs=1).fit(x, y, eval_set=(x[:30], y[:30]))
    assert validated.summary_["valid_examples"] == 30


def test_a_notebook_shows_progress_and_errors_are_pythons(monkeypatch, capsys):
    frame, liked = viewings()
    kvtrain.Classifier(epochs=1).fit(frame, liked)
    assert capsys.readouterr().out == ""
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with pytest.warns(UserWarning, match="column 'copy' alone nearly gives the label away"):
        kvtrain.Classifier(epochs=2).fit(frame.assign(copy=liked), liked)
    assert "epoch 2/2" in capsys.readouterr().out
    with pytest.raises(ValueError, match="unknown model 'forest'"):
        kvtrain.Classifier(model="forest").fit(frame, liked)
    with pytest.raises(ValueError, match="differ only in case"):
        kvtrain.Classifier(epochs=1).fit(frame, np.resize(["a", "A", "b"], len(frame)))


def test_classes_that_are_codes_keep_their_zeros_when_loaded(tmp_path):
    X = np.arange(60.0).reshape(-1, 1)
    kvtrain.Classifier(epochs=1).fit(X, ["007", "012", "345"] * 20).save(tmp_path / "model")
    assert kvtrain.Classifier.load(tmp_path / "model").classes_.tolist() == ["007", "012", "345"]
