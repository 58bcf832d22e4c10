"""The default networks of a forecast, and how long they train."""

from typing import Any

from mptrain.errors import InputError
from mptrain.net.layers.losses import AbsoluteError
from mptrain.runtime.integers import ceil_div
from mptrain.settings.groups import StrategySettings
from mptrain.settings.schema import flag
from mptrain.settings.settings import Settings
from mptrain.tasks.forecast.model.layout import Layout
from mptrain.tasks.forecast.panel import Panel

LOSS = AbsoluteError(gaps=True)
MEMBERS = 4
UNITS = 64
BATCH_SIZE = 128
RATE = 0.003
DECAY = 1.0
EPOCHS = 4
# A run draws so many windows for each value, within these limits.
WINDOWS_PER_VALUE = 3
MIN_WINDOWS, MAX_WINDOWS = 2_000, 400_000
# The most inputs and outputs in all of those windows. A value that one is made from counts half.
MAX_WINDOW_VALUES = 100_000_000

UNSCORED = "the backtests must not choose the model that they score"
REFUSED = {
    **dict.fromkeys(("val", "test", "val_split", "folds"), "a forecast is scored by backtests"),
    **dict.fromkeys(("patience", "stop_error"), UNSCORED),
    **dict.fromkeys(
        ("init_from", "backbone", "finetune", "normalize", "augment", "first_size", "layers"),
        "the networks of a forecast start afresh, on windows that are scaled already",
    ),
    **dict.fromkeys(
        ("loss", "loss_border", "label_smoothing", "class_weight"),
        "a forecast learns by the absolute error",
    ),
    "mpi": "the networks of a forecast train on one machine",
}


def refuse_flags(settings: Settings) -> None:
    """Refuses the settings of the block loop that a forecast cannot heed."""
    for key, reason in REFUSED.items():
        if settings.chosen.get(key):
            raise InputError(f"{flag(key)} does not apply: {reason}")
    plain = StrategySettings()
    for key in plain.__struct_fields__:
        if getattr(settings.strategies, key) != getattr(plain, key):
            raise InputError(f"{flag(key)} does not apply: each epoch draws other windows")


def epoch_windows(panel: Panel, layout: Layout) -> int:
    """The windows in an epoch. Their number follows from the data alone."""
    reach = min(max(view.reach for view in layout.views), int(panel.lengths.mean()))
    most = min(MAX_WINDOWS, MAX_WINDOW_VALUES // (layout.width + layout.horizon + reach // 2))
    windows = max(MIN_WINDOWS, min(WINDOWS_PER_VALUE * len(panel.values), most))
    return ceil_div(windows, EPOCHS * BATCH_SIZE) * BATCH_SIZE


def recipe(settings: Settings, panel: Panel) -> dict[str, Any]:
    """The defaults for this panel, by their keys."""
    layout = Layout.of(panel)
    chosen: dict[str, Any] = {"batch_size": BATCH_SIZE, "metric": "loss", "warmup": 0.03}
    chosen["block_size"] = epoch_windows(panel, layout)
    if not settings.network.has_layers:
        hidden = f"member_dense:{UNITS}:{MEMBERS}:init_scale=1.5 relu"
        # It starts at zero, so the first forecast is the window's own level and season.
        last = f"member_dense:{layout.horizon}:{MEMBERS}:init_scale=0:init_bias=0"
        chosen["net"] = f"{hidden} {hidden} {last}:inputs=relu2,input ensemble"
    # Networks that train for much longer get worse, so --max-time only ever ends them sooner.
    if not settings.stopping.lengths:
        chosen["epochs"] = float(EPOCHS)
    if settings.optimizer.optimizer is None:
        chosen |= {"optimizer": "adamw", "lr": RATE, "beta2": 0.99, "weight_decay": DECAY}
        chosen["schedule"] = "linear"
    return chosen
