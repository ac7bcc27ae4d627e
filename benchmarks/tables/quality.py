"""Defaults against defaults on public tables: the test rows' log loss, or their RMSE.

kvtrain gets a CSV file, `--label` and `--task`. The peers get a DataFrame in which codes are marked
as categories, and dates are Unix times.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PEERS, text_columns
from public_tables import TABLES, Table
from sklearn.metrics import log_loss, root_mean_squared_error

KVTRAIN = Path(__file__).parents[2] / "build/release/bin/kvtrain"


def features_for_peers(table: Table, frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.drop(columns=table.label)
    for name in table.dates.split():
        frame[name] = pd.to_datetime(frame[name], utc=True).dt.as_unit("s").astype("int64")
    for name in {*table.codes.split(), *text_columns(frame)}:
        frame[name] = frame[name].fillna("").astype(str)
    return frame


def with_kvtrain(table: Table, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(f"{folder}/train.csv", index=False)
        test.to_csv(f"{folder}/test.csv", index=False)
        task = "regress" if table.regress else "classify"
        for command in (
            ["train", "--train", "train.csv", "--label", table.label, "--task", task],
            ["predict", "--data", "test.csv", "--output", "out.csv"],
        ):
            subprocess.run(
                [KVTRAIN, *command, "--job-dir", "run"], cwd=folder, check=True, capture_output=True
            )
        return pd.read_csv(f"{folder}/out.csv").iloc[:, -1].to_numpy()


def measure(table: Table, system: str) -> dict[str, float]:
    train, test = table.split()

    def labels(frame: pd.DataFrame) -> np.ndarray:
        values = frame[table.label]
        return (values if table.regress else (values == values.max()).astype(int)).to_numpy()

    start = time.perf_counter()
    if system == "kvtrain":
        predicted = with_kvtrain(table, train, test)
    else:
        x, test_x = features_for_peers(table, train), features_for_peers(table, test)
        predicted = PEERS[system](x, labels(train), test_x, table.regress)
    seconds = time.perf_counter() - start
    loss = (root_mean_squared_error if table.regress else log_loss)(labels(test), predicted)
    return {"loss": loss, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--systems", nargs="+", default=["kvtrain", *PEERS])
    flags = parser.parse_args()
    for name in flags.tables:
        for system in flags.systems:
            print(
                json.dumps({"table": name, "system": system, **measure(TABLES[name], system)}),
                flush=True,
            )


if __name__ == "__main__":
    main()
