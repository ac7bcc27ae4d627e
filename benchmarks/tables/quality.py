"""Defaults against defaults on public tables: the test rows' log loss, or their RMSE.

kvtrain gets a CSV file, `--label` and `--task`. The peers get a DataFrame in which codes are marked
as categories, and dates are Unix times.
"""

import subprocess
import tempfile

import numpy as np
import page
import pandas as pd
from peers import PEERS, text_columns
from public_tables import TABLES, Table
from sklearn.metrics import log_loss, root_mean_squared_error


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
                [page.KVTRAIN, *command, "--job-dir", "run"],
                cwd=folder,
                check=True,
                capture_output=True,
            )
        return pd.read_csv(f"{folder}/out.csv").iloc[:, -1].to_numpy()


def measure(table: Table, system: str) -> float:
    train, test = table.split()

    def labels(frame: pd.DataFrame) -> np.ndarray:
        values = frame[table.label]
        return (values if table.regress else (values == values.max()).astype(int)).to_numpy()

    if system == "kvtrain":
        predicted = with_kvtrain(table, train, test)
    else:
        x, test_x = features_for_peers(table, train), features_for_peers(table, test)
        predicted = PEERS[system](x, labels(train), test_x, table.regress)
    return (root_mean_squared_error if table.regress else log_loss)(labels(test), predicted)


def main() -> None:
    rows = [
        [
            "table",
            "rows",
            "rich in ids",
            "tuned on",
            "measure",
            "kvtrain",
            *PEERS,
            "against the best",
        ]
    ]
    for name, table in TABLES.items():
        ours, *theirs = (measure(table, system) for system in ("kvtrain", *PEERS))
        rows.append(
            [
                name,
                f"{sum(map(len, table.split())):,}",
                *("yes" if flag else "" for flag in (table.rich_in_ids, table.tuned_on)),
                "RMSE" if table.regress else "log loss",
                *(f"{loss:#.4g}".rstrip(".") for loss in (ours, *theirs)),
                f"{ours / min(theirs) - 1:+.1%}",
            ]
        )
    page.fill("quality", rows)


if __name__ == "__main__":
    main()
