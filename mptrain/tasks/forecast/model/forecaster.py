"""A trained model's forecasts, for any series with its columns."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from mptrain.data.preprocessing import Preprocessing
from mptrain.engines.engine import Engine, Samples
from mptrain.errors import InputError
from mptrain.inference.session import InferenceSession
from mptrain.net.graph import Graph
from mptrain.net.model import Model, check_format
from mptrain.runtime.cpus import usable_cores
from mptrain.tasks.forecast.cuts import Cuts
from mptrain.tasks.forecast.grid import Integers
from mptrain.tasks.forecast.local.models import local_forecasts
from mptrain.tasks.forecast.model.blend import MEMBERS, NETWORKS, Parts, Weights
from mptrain.tasks.forecast.model.effects import Effects, without_effects
from mptrain.tasks.forecast.model.intervals import Calibration
from mptrain.tasks.forecast.model.layout import Layout
from mptrain.tasks.forecast.model.windows import windows_at
from mptrain.tasks.forecast.model.zeros import closed_steps, has_ended, sparseness
from mptrain.tasks.forecast.panel import Panel
from mptrain.tasks.forecast.scores import Values

KEY = "forecaster"
FORMAT = 1
# The values of the histories, inputs and forecasts that are held at once.
CHUNK_VALUES = 2**20

# Gives the networks' outputs for N × width inputs.
Networks = Callable[[NDArray[np.float32]], NDArray[np.float32]]


class Forecaster(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that a model holds besides the networks."""

    layout: Layout
    effects: Effects
    weights: Weights
    calibration: Calibration | None = None  # It comes with the backtests.
    # For a series whose plans are given, if those of the backtests were guessed.
    planned_calibration: Calibration | None = None
    format: int = FORMAT

    def __post_init__(self) -> None:
        if tuple(self.weights) != MEMBERS:
            raise ValueError("its blend has other members")

    def stored_in(self, preprocessing: Preprocessing) -> Preprocessing:
        layout = self.layout
        return msgspec.structs.replace(
            preprocessing,
            shapes={"x": (1, 1, layout.width), "y": (1, 1, layout.horizon)},
            task_data=preprocessing.task_data | {KEY: msgspec.to_builtins(self)},
        )


class Forecast(NamedTuple):
    """Series × horizon values. The bounds are None unless an interval was asked for."""

    prediction: Values
    lower: Values | None = None
    upper: Values | None = None


def forecaster_of(model: Model) -> Forecaster:
    stored = model.preprocessing.task_data.get(KEY)
    check_format(stored.get("format") if isinstance(stored, dict) else None, FORMAT, "the model")
    try:
        forecaster = msgspec.convert(stored, Forecaster)
    except msgspec.ValidationError as error:
        raise InputError(f"the model is damaged: {error}") from None
    if forecaster.stored_in(model.preprocessing).shapes != model.preprocessing.shapes:
        raise InputError("the model is damaged: its networks do not match its windows")
    return forecaster


def facts(model: Model) -> dict[str, Any]:
    """What `info` says of the model."""
    forecaster = forecaster_of(model)
    shares = [f"{name} {weight:.0%}" for name, weight in forecaster.weights.items() if weight]
    return {"window": forecaster.layout.window, "blend": ", ".join(shares)}


def forecast(session: InferenceSession, panel: Panel, level: float | None = None) -> Forecast:
    """Each series' next steps, with an interval that should hold that share of the outcomes."""
    forecaster = forecaster_of(session.model)
    calibration = forecaster.calibration
    if level and not calibration:
        raise InputError("--interval needs the run's backtests: finish the run with --resume")
    _check_columns(forecaster, panel)
    prediction = np.empty((len(panel), panel.horizon))
    bounds = np.empty((2, *prediction.shape))
    threads = session.options.workers or usable_cores()
    with session.engine() as (engine, _):
        networks = networks_on(engine, session.model.graph)
        for rows, cuts in chunks(panel, Cuts.at_ends(panel), forecaster.layout):
            parts = parts_at(panel, cuts, forecaster, networks, threads)
            own = prediction[rows] = parts.blended(forecaster.weights)
            if level and calibration:
                bounds[:, rows] = calibration.bounds(parts, own, level)
            if level and forecaster.planned_calibration and panel.has_plans is not None:
                planned = forecaster.planned_calibration.bounds(parts, own, level)
                bounds[:, rows] = np.where(panel.has_plans[rows, None], planned, bounds[:, rows])
    if not level:
        return Forecast(prediction)
    floors = np.where(panel.never_negative, 0, -np.inf)[:, None]
    return Forecast(prediction, np.maximum(bounds[0], floors), bounds[1])


def _check_columns(forecaster: Forecaster, panel: Panel) -> None:
    """Refuses a model that reads more than the panel has. The file may be a stranger's."""
    layout = forecaster.layout
    uses = (
        (layout.cycles, len(panel.grid.cycles)),
        ([column for column, _ in layout.categories], panel.categories.shape[1]),
        ([column for column, _, _ in layout.numbers], panel.fixed.shape[1]),
        ([term.column for term in forecaster.effects.terms], panel.known.shape[1]),
    )
    if layout.horizon != panel.horizon or any(max(own, default=-1) >= most for own, most in uses):
        raise InputError("the model is damaged: its inputs do not match its columns")


def networks_on(engine: Engine, graph: Graph) -> Networks:
    """The networks whose weights that engine has."""

    def outputs(inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        samples = Samples({"x": inputs[:, None, None]}, np.arange(len(inputs)))
        found = engine.infer(samples, [graph.output], scored=False).outputs[graph.output]
        return found.reshape(len(inputs), -1)

    return outputs


def chunks(panel: Panel, cuts: Cuts, layout: Layout) -> Iterator[tuple[Integers, Cuts]]:
    """As many cuts at a time as fit in little memory, with their places among all."""
    sizes = cuts.lengths * (1 + panel.known.shape[1] // 8) + layout.width + 8 * panel.horizon
    starts = np.flatnonzero(np.diff(sizes.cumsum() // CHUNK_VALUES)) + 1
    for rows in np.split(np.arange(len(sizes)), starts):
        yield rows, Cuts(cuts.series[rows], cuts.lengths[rows])


def parts_at(
    panel: Panel, cuts: Cuts, forecaster: Forecaster, networks: Networks, threads: int
) -> Parts:
    """Every model's forecasts from the cuts."""
    adjusted = without_effects(panel, cuts, forecaster.effects)
    histories = adjusted.histories
    ends = Cuts.at_ends(histories)
    layout = forecaster.layout
    views = []
    spreads = []
    for place in range(len(layout.views)):
        windows = windows_at(histories, ends, layout, np.full(len(histories), place))
        views.append(windows.forecasts(networks(windows.inputs)))
        spreads.append(windows.spreads(views[-1], layout.lag))
    made = {NETWORKS: np.mean(views, 0), **local_forecasts(histories, ends, threads)}
    is_closed = closed_steps(histories)
    made |= {name: np.where(is_closed, 0.0, made[name]) for name in MEMBERS}
    is_over = has_ended(histories)
    made = {name: np.where(is_over, 0.0, own) for name, own in made.items()}
    floors = np.where(histories.never_negative & ~adjusted.lifts.any(1), 0, -np.inf)[:, None]
    forecasts = {name: np.maximum(adjusted.restored(own), floors) for name, own in made.items()}
    spread = np.mean(spreads, 0) * adjusted.factors
    return Parts(forecasts, spread, sparseness(histories), cuts.lengths[:, None])
