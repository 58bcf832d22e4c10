"""Boosted trees with their defaults, on one core: the peers on tables."""

import resource
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?"
DATE_PARTS = ("year", "month", "day", "day_of_week", "day_of_year", "hour", "minute")


class Fit(NamedTuple):
    predictions: np.ndarray  # Values, or a probability for each class in sorted order.
    cpu_seconds: float


def cpu_seconds(who: int = resource.RUSAGE_SELF) -> float:
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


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
    return pd.DataFrame(columns)


def _estimator(peer: str, classifies: bool, features: pd.DataFrame) -> Any:
    if peer == "catboost":
        import catboost

        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        categories = list(features.select_dtypes("category"))
        return kind(cat_features=categories, thread_count=1, verbose=0, allow_writing_files=False)
    import lightgbm

    kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    return kind(n_jobs=1, verbose=-1)


def fit_trees(peer: str, train: Path, test: Path, task: dict[str, Any]) -> Fit:
    """The time is that of the fit alone, without imports, reading or predicting."""
    parts = [pd.read_csv(path) for path in (train, test)]
    frame = pd.concat(parts, ignore_index=True)
    count = len(parts[0])
    targets = frame.pop(task["target"])[:count]
    features = features_of(frame, task["categorical"])
    classifies = task["task"] == "classify"
    estimator = _estimator(peer, classifies, features)
    began = cpu_seconds()
    estimator.fit(features[:count], targets.astype(str) if classifies else targets)
    seconds = cpu_seconds() - began
    predict = estimator.predict_proba if classifies else estimator.predict
    return Fit(predict(features[count:]), seconds)
