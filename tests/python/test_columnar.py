"""Parquet, Arrow and JSON lines give the model that the same table gives in CSV."""

import decimal
import json
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from following import Follower
from jobs import PROGRAM, run
from model_server import predicted, serving
from pyarrow import feather

import kvtrain


def orders(rows):
    random = np.random.default_rng(0)
    present = lambda: random.random(rows) > 0.1  # noqa: E731
    frame = pd.DataFrame(
        {
            "user_id": 2**60 + random.integers(0, 500, rows),
            "town": pd.Categorical(random.choice(["Besançon", "Malmö", 'a "b", c', None], rows)),
            "count": pd.array(random.integers(-3, 9, rows), "Int16"),
            "price": np.where(present(), random.normal(50, 9, rows).round(3), np.nan),
            "size": random.choice([0.1, 0.7, 41], rows).astype("float32"),
            "paid": [decimal.Decimal(int(cents)) / 100 for cents in random.integers(1, 9999, rows)],
            "member": random.random(rows) < 0.5,
            "at": pd.to_datetime(random.integers(1.6e9, 1.7e9, rows), unit="s", utc=True),
            "tags": [random.integers(0, 9, size).tolist() for size in random.integers(0, 4, rows)],
        }
    )
    frame["count"] = frame["count"].where(present())
    frame["tags"] = frame["tags"].where(present(), None)
    frame["day"] = frame["at"].dt.date
    frame["at"] = frame["at"].dt.tz_convert("America/New_York")
    return frame.assign(label=np.where(frame.member ^ (frame.town == "Malmö"), "yes", "no"))


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table, max_chunksize=5000)


def write_json(table, path):
    rows = (
        {key: cell for key, cell in row.items() if cell is not None} for row in table.to_pylist()
    )
    with pa.CompressedOutputStream(str(path), "zstd") as file:
        for row in rows:
            file.write(
                json.dumps(row | {"size": round(row["size"], 1)}, default=str).encode() + b"\n"
            )


WRITERS = {
    "pyarrow": pq.write_table,
    "small pages": lambda table, path: pq.write_table(
        table,
        path,
        row_group_size=9000,
        data_page_size=700,
        data_page_version="2.0",
        compression="zstd",
    ),
    "as Spark": lambda table, path: pq.write_table(
        table,
        path,
        flavor="spark",
        store_schema=False,
        use_compliant_nested_type=False,
        store_decimal_as_integer=True,
    ),
    "DuckDB": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
    "Polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "Feather": lambda table, path: feather.write_feather(table, path, chunksize=7000),
    "Polars' Arrow": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "Arrow stream": write_stream,
    "JSON lines in zstd": write_json,
}


def train(data, job, *flags):
    arguments = ["--train", data, "--model=linear", "--epochs=1", "--batch-size=1024", *flags]
    run(PROGRAM, "train", *arguments, "--job-dir", job)
    return (job / "model.safetensors").read_bytes()


def predict(job, data, *flags):
    return run(PROGRAM, "predict", "--job-dir", job, "--data", data, *flags).stdout


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Too many rows to be held in memory, so that they are read in shuffled blocks."""
    folder, frame = tmp_path_factory.mktemp("orders"), orders(34_000)
    frame.to_csv(folder / "a.csv", index=False)
    model = train(folder / "a.csv", folder / "run")
    return pa.Table.from_pandas(frame), model, predict(folder / "run", folder / "a.csv")


@pytest.mark.parametrize("writer", WRITERS)
def test_every_writers_file_gives_the_csv_files_model(reference, tmp_path, writer):
    table, model, predictions = reference
    WRITERS[writer](table, tmp_path / "data")
    assert train(tmp_path / "data", tmp_path / "run") == model
    assert predict(tmp_path / "run", tmp_path / "data") == predictions


def test_workers_divide_a_parquet_file_and_a_bucket_serves_it(reference, tmp_path, s3):
    table = reference[0]
    table = table.append_column(
        "pad", pa.array([uuid.UUID(int=i).hex * 5 for i in range(len(table))])
    )
    pq.write_table(table, tmp_path / "a.parquet", compression="none", row_group_size=10_000)
    assert (tmp_path / "a.parquet").stat().st_size > 4 << 20
    table.to_pandas().to_csv(tmp_path / "a.csv", index=False)
    s3.put(f"{s3.url}/a.parquet", (tmp_path / "a.parquet").read_bytes())
    models = {
        train(data, tmp_path / f"run{index}", "--ignore=pad", "--workers=3")
        for index, data in enumerate([tmp_path / "a.csv", tmp_path / "a.parquet", s3.url])
    }
    assert len(models) == 1


@pytest.mark.parametrize("writer", ["pandas", "DuckDB"])
def test_partition_folders_are_columns(tmp_path, writer):
    frame = orders(300)[["town", "price", "label"]].astype({"town": object})
    frame = frame.sort_values(["label", "town"], na_position="last")
    frame.to_csv(tmp_path / "a.csv", index=False)
    folder = tmp_path / "parts"
    if writer == "pandas":
        frame.to_parquet(folder, partition_cols=["label", "town"])
    else:
        duckdb.from_df(frame).write_parquet(str(folder), partition_by=["label", "town"])
    train(tmp_path / "a.csv", tmp_path / "run")
    rows = [
        predict(tmp_path / "run", data, "--keep=label") for data in (tmp_path / "a.csv", folder)
    ]
    assert sorted(rows[0].splitlines()) == sorted(rows[1].splitlines())
    train(folder, tmp_path / "other")
    assert "column 'town'" in (tmp_path / "other/logs/train.log").read_text()


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
def test_nested_and_binary_values_become_cells(tmp_path, write):
    table = pa.table(
        {
            "user": [{"city": "Lyon", "seen": [1, 2]}, None],
            "items": [[{"sku": "a"}, {"sku": 'b"'}], []],
            "hash": [b"\xff\x00", b"ok"],
            "key": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
            "big": pa.array([2**64 - 1, 0], pa.uint64()),
            "clock": pa.array([3_723_000, None], pa.time32("ms")),
            "label": [0, 1],
        }
    )
    write(table, tmp_path / "a")
    train(tmp_path / "a", tmp_path / "run")
    keep = "--keep=user.city,user.seen,items.sku,hash,key,big,clock"
    lines = predict(tmp_path / "run", tmp_path / "a", keep).splitlines()
    assert lines[1].startswith(
        r'Lyon,"[""1"",""2""]","[""a"",""b\""""]",ff00,'
        f"{uuid.UUID(int=1)},{2**64 - 1},01:02:03,"
    )
    assert ",ok,,0,," in lines[2]


def test_a_damaged_file_or_a_bad_cell_is_an_error_that_names_it(tmp_path):
    frame = orders(300)
    frame.to_parquet(tmp_path / "whole.parquet")
    whole = (tmp_path / "whole.parquet").read_bytes()
    (tmp_path / "cut.parquet").write_bytes(whole[:-20])
    (tmp_path / "torn.parquet").write_bytes(whole[:5] + bytes(2000) + whole[2005:])
    frame.assign(label=frame.label.where(frame.index != 41)).to_parquet(tmp_path / "gap.parquet")
    for name, cause in {
        "cut": "Apache Arrow cannot read it",
        "torn": "Apache Arrow cannot read it",
        "gap": "row 42: the label is missing",
    }.items():
        result = run(PROGRAM, "train", "--train", f"{name}.parquet", cwd=tmp_path, check=False)
        assert result.returncode == 2
        assert f"{name}.parquet: {cause}" in result.stderr


def test_dcn_follows_parquet_files_and_is_served_their_times_and_lists(tmp_path):
    frame = orders(900)[["town", "at", "tags", "label"]]
    frame.head(20).to_parquet(tmp_path / "new.parquet")
    with Follower(tmp_path) as follower:
        follower.deliver("a.parquet", frame.head(500).to_parquet())
        follower.start("--model=dcn", label="label").await_published(500)
        follower.deliver("b.parquet", frame.tail(400).to_parquet())
        follower.await_published(900)
        rows = json.loads(frame.head(20).to_json(orient="records", date_format="iso"))
        with serving(follower.job) as server:
            served = server.predict(rows)
        np.testing.assert_allclose(
            served, predicted(follower.job, tmp_path / "new.parquet"), atol=1e-6
        )
        assert kvtrain.Predictor(follower.job).lookup("kvtrain.statistics", [0])[0, 0] == 900
