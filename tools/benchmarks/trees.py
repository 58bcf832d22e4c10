"""The peers on tables, with their defaults, on one core: boosted trees and a linear model.

As a script, it is what a user of LightGBM would write: it reads a table, fits and saves the model.

    python tools/benchmarks/trees.py TRAIN.csv TASK_AS_JSON MODEL.txt
"""

import json
import sys
import time
import urllib.parse
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

PEERS = ("catboost", "lightgbm", "linear")
DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?"
DATE_PARTS = ("year", "month", "day", "day_of_week", "day_of_year", "hour", "minute")
PENALTIES = np.logspace(4, -4, 9)


class Fit(NamedTuple):
    predictions: np.ndarray  # Values, or a probability for each class.
    classes: list[str] | None
    cpu_seconds: float
    estimator: Any
    test_features: pd.DataFrame


def features_of(frame: pd.DataFrame, categorical: list[str]) -> pd.DataFrame:
    """Categories as such, and each date as its parts and a running time."""
    columns = {}
    for name, cells in frame.items():
        if pd.api.types.is_numeric_dtype(cells) and name not in categorical:
            columns[name] = cells.astype(float)
        elif cells.dropna().astype(str).str.fullmatch(DATE).all():
            dates = pd.to_datetime(cells.str[:19])
            columns[name] = (dates - pd.Timestamp(0)).dt.total_seconds()
            columns |= {f"{name}_{part}": getattr(dates.dt, part) for part in DATE_PARTS}
        else:
            columns[name] = cells.astype(object).fillna("").astype(str).astype("category")
    # LightGBM refuses names with brackets or commas, so those are escaped.
    return pd.DataFrame(columns).rename(columns=urllib.parse.quote)


def _linear(classifies: bool, categories: list[str]) -> Any:
    """Ridge or logistic regression, with the penalty that five folds choose."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegressionCV, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), categories), remainder=numbers
    )
    model = RidgeCV(PENALTIES, cv=5, scoring="neg_mean_squared_error")
    if classifies:
        model = LogisticRegressionCV(Cs=1 / PENALTIES, cv=5, scoring="neg_log_loss")
    return make_pipeline(encoder, model)


def _estimator(peer: str, classifies: bool, features: pd.DataFrame) -> Any:
    categories = list(features.select_dtypes("category"))
    if peer == "linear":
        return _linear(classifies, categories)
    if peer == "catboost":
        import catboost

        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        return kind(cat_features=categories, thread_count=1, verbose=0, allow_writing_files=False)
    import lightgbm

    kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    return kind(n_jobs=1, verbose=-1)


def fit_peer(peer: str, train: Path, test: Path, task: dict[str, Any]) -> Fit:
    """The time is that of the fit alone, without imports, reading or predicting."""
    parts = [pd.read_csv(path) for path in (train, test)]
    frame = pd.concat(parts, ignore_index=True)
    count = len(parts[0])
    targets = frame.pop(task["target"])[:count]
    features = features_of(frame, task["categorical"])
    classifies = task["task"] == "classify"
    estimator = _estimator(peer, classifies, features)
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):  # The weakest penalties do not converge.
        estimator.fit(features[:count], targets.astype(str) if classifies else targets)
    seconds = time.process_time() - began
    predict = estimator.predict_proba if classifies else estimator.predict
    classes = list(estimator.classes_) if classifies else None
    return Fit(predict(features[count:]), classes, seconds, estimator, features[count:])


def lightgbm_script(train: str, task: dict[str, Any], out: str) -> None:
    frame = pd.read_csv(train)
    targets = frame.pop(task["target"])
    features = features_of(frame, task["categorical"])
    estimator = _estimator("lightgbm", task["task"] == "classify", features)
    estimator.fit(features, targets).booster_.save_model(out)


if __name__ == "__main__":
    lightgbm_script(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3])
