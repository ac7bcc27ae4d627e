"""CatBoost, LightGBM and Vowpal Wabbit with their defaults, behind one signature.

Each returns its predictions for the test rows: amounts, or the probability of class 1.
"""

from collections.abc import Callable

import catboost
import lightgbm
import numpy as np
import pandas as pd
import vowpalwabbit

Peer = Callable[[pd.DataFrame, np.ndarray, pd.DataFrame, bool], np.ndarray]


def text_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude=["number", "bool"]).columns)


def with_catboost(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, regress: bool) -> np.ndarray:
    kind = catboost.CatBoostRegressor if regress else catboost.CatBoostClassifier
    model = kind(verbose=False, allow_writing_files=False).fit(x, y, cat_features=text_columns(x))
    return model.predict(test) if regress else model.predict_proba(test)[:, 1]


def with_lightgbm(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, regress: bool) -> np.ndarray:
    types = dict.fromkeys(text_columns(x), "category")
    kind = lightgbm.LGBMRegressor if regress else lightgbm.LGBMClassifier
    model, test = kind(verbose=-1).fit(x.astype(types), y), test.astype(types)
    return model.predict(test) if regress else model.predict_proba(test)[:, 1]


def with_vowpal(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, regress: bool) -> np.ndarray:
    texts = set(text_columns(x))

    def lines(frame: pd.DataFrame) -> list[str]:
        cells = [
            f"c{at}_" + frame[name].str.replace(r"[\s:|]", "_", regex=True)
            if name in texts
            else f"n{at}:" + frame[name].astype(float).fillna(0).astype(str)
            for at, name in enumerate(frame)
        ]
        return ["| " + " ".join(row) for row in zip(*cells, strict=True)]

    model = vowpalwabbit.Workspace(
        "" if regress else "--loss_function logistic --link logistic", quiet=True
    )
    labels, rows = y if regress else 2 * y - 1, lines(x)
    # It learns in one pass, so a sorted file would be unfair to it.
    for at in np.random.default_rng(0).permutation(len(rows)):
        model.learn(f"{labels[at]} {rows[at]}")
    return np.array([model.predict(line) for line in lines(test)])


PEERS: dict[str, Peer] = {
    "CatBoost": with_catboost,
    "LightGBM": with_lightgbm,
    "Vowpal Wabbit": with_vowpal,
}
