"""What the classifier and the regressor share: their parameters, and one run of training."""

import inspect
import os
import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from mptrain.api.predictor import Predictor
from mptrain.api.settings import schema
from mptrain.api.train import train
from mptrain.errors import InputError
from mptrain.estimators.columns import chosen_names
from mptrain.estimators.frames import Frame, column_names, new_name, read_frame
from mptrain.net.model import Model, read_model, write_model
from mptrain.runtime.cpus import usable_cores
from mptrain.settings.groups import VERDICT_SETTINGS

# The settings that `fit` makes of its arguments, or that need a run folder.
OWN_SETTINGS = (
    "data",
    "target",
    "task",
    "weight",
    "out",
    "resume",
    "overwrite",
    "folds",
    *VERDICT_SETTINGS,
)
# The settings that name columns, whose places may be given in place of names.
COLUMN_SETTINGS = ("categorical", "numeric", "text", "drop", "keep", "split_by", "split_time")
# Parameters of scikit-learn's own estimators, and the settings that do their work.
FOREIGN_PARAMETERS = {
    "n_jobs": "workers",
    "max_iter": "epochs",
    "learning_rate": "lr",
    "learning_rate_init": "lr",
    "categorical_features": "categorical",
    "hidden_layer_sizes": "net",
    "validation_fraction": "val_split",
    "verbose": "quiet",
}
# The modules of scikit-learn that predict for rows of their own making, to study a model.
STUDYING_MODULES = (
    "sklearn.model_selection._validation",
    "sklearn.metrics._scorer",
    "sklearn.inspection",
)


class Estimator(BaseEstimator):
    """The base of both estimators. Every setting of `mptrain.train` is a parameter and an
    attribute, and None leaves its default."""

    def __init__(
        self,
        *,
        net: str | None = None,
        epochs: float | None = None,
        lr: float | None = None,
        batch_size: int | None = None,
        weight_decay: float | None = None,
        categorical: Any = None,
        workers: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        **settings: Any,
    ) -> None:
        self.net = net
        self.epochs = epochs
        self.lr = lr
        self.batch_size = batch_size
        self.weight_decay = weight_decay
        self.categorical = categorical
        self.workers = workers
        self.random_state = random_state
        self._settings = settings

    # scikit-learn lets `__init__` set only the attributes that its signature names, so the other
    # settings are kept in a dict.
    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_settings", ()):
            return self._settings[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        settings = self.__dict__.get("_settings", {})
        is_setting = name in settings or name in schema().types
        if is_setting and not hasattr(type(self), name) and name not in self._get_param_names():
            self._settings = settings | {name: value}
        else:
            super().__setattr__(name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self._settings

    def set_params(self, **params: Any) -> Self:
        """Sets parameters. A name that is no setting is refused by `fit`."""
        named = self._get_param_names()
        for key, value in params.items():
            if key in named:
                setattr(self, key, value)
            else:
                self._settings = self._settings | {key: value}
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def save(self, path: str | Path) -> None:
        """Write the model's file, which `mptrain.load` and the commands read."""
        check_is_fitted(self)
        write_model(path, self._model)

    def _begin_fit(self, x: Any, y: Any, sample_weight: Any) -> tuple[Frame, np.ndarray | None]:
        self.__dict__.pop("model_", None)
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        frame = read_frame(self, x, reset=True)
        if len(frame.columns[0]) == 1:
            raise InputError("X has 1 sample, and training needs more")
        if sample_weight is None:
            return frame, None
        if np.ndim(sample_weight := np.asarray(sample_weight)) == 0:
            sample_weight = np.full(len(frame.columns[0]), sample_weight)
        weights = check_array(
            sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
        if weights.shape != frame.columns[0].shape:
            raise InputError(f"sample_weight has the shape {weights.shape}, not one for each row")
        if weights.min() < 0:
            raise InputError(f"sample_weight is negative in row {weights.argmin()}")
        if not weights.any():
            raise InputError("sample_weight is zero in every row")
        return frame, weights

    def _train(
        self,
        frame: Frame,
        targets: list[tuple[object, np.ndarray]],
        weights: np.ndarray | None,
        **settings: Any,
    ) -> Model:
        """The trained model. Each target has its name or None; `settings` replace parameters."""
        check_consistent_length(frame.columns[0], targets[0][1])
        self._names = column_names(self)
        table = dict(zip(self._names, frame.columns, strict=True))
        settings = self._checked_settings(frame) | settings
        for name, values in targets:
            table[new_name(name, "target", table)] = values
        settings["target"] = ",".join(list(table)[len(self._names) :])
        if weights is not None:
            # Rows of weight 0 go now, so that they decide nothing about the columns either.
            table = {name: values[weights > 0] for name, values in table.items()}
        if weights is not None and np.ptp(weights[weights > 0]):
            settings["weight"] = new_name(None, "weight", table)
            table[settings["weight"]] = weights[weights > 0]
        with tempfile.TemporaryDirectory(prefix="mptrain-") as folder:
            self.result_ = train(data=table, out=folder, **settings)
            return read_model(folder)

    def _checked_settings(self, frame: Frame) -> dict[str, Any]:
        settings = {key: value for key, value in self.get_params().items() if value is not None}
        if own := settings.keys() & OWN_SETTINGS:
            raise InputError(f"{min(own)} is no parameter of {type(self).__name__}")
        if foreign := min(settings.keys() & FOREIGN_PARAMETERS, default=None):
            name = type(self).__name__
            raise InputError(
                f"{foreign} is no parameter of {name}: use {FOREIGN_PARAMETERS[foreign]}"
            )
        state = settings.pop("random_state", None)
        if isinstance(state, int | np.integer):
            settings.setdefault("seed", int(state))
        elif state is not None:
            settings.setdefault("seed", int(check_random_state(state).randint(2**31)))
        for key in settings.keys() & COLUMN_SETTINGS:
            settings[key] = ",".join(chosen_names(key, settings[key], self._names)) or None
        # Whoever passes a column of numbers means it as an input, however like an id it looks.
        numbers = [n for n, column in enumerate(frame.columns) if column.dtype.kind in "iuf"]
        for key, places in (("keep", numbers), ("categorical", frame.categorical)):
            names = [settings.get(key), *(self._names[place] for place in places)]
            settings[key] = ",".join(filter(None, names)) or None
        # joblib tells each of its processes how many cores are its share.
        if (share := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(share):
            settings.setdefault("workers", min(int(share), usable_cores()))
        return {"quiet": True} | settings

    def _end_fit(self, model: Model) -> Self:
        self._model = model
        self.model_ = Predictor._of(model)
        return self

    def _outputs(self, x: Any) -> np.ndarray:
        """The model's predictions, with a column for each class or target that it learnt."""
        check_is_fitted(self)
        table = dict(zip(self._names, read_frame(self, x, reset=False).columns, strict=True))
        if self._settings.get("allow_drift"):
            return self.model_.predict(table, allow_drift=True)
        try:
            return self.model_.predict(table)
        except InputError:
            if not _rows_are_scikit_learns():
                raise
        return self.model_.predict(table, allow_drift=True)


def _rows_are_scikit_learns() -> bool:
    """Whether scikit-learn asks for this prediction while it scores, studies or fits a model.

    Its rows may then be a fold of sorted data, or have a column held at one value. Such rows are
    unlike training's on purpose, and refusing them would turn a score into NaN.
    """
    frame = inspect.currentframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        is_fitting = module.startswith("sklearn.") and "fit" in frame.f_code.co_name.split("_")
        if is_fitting or module.startswith(STUDYING_MODULES):
            return True
        frame = frame.f_back
    return False
