"""The task. Its readers and models are slow to import, so each method loads what it needs."""

import logging
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns, Products, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.net.layers.losses import AbsoluteError
from mptrain.net.model import Model
from mptrain.settings.schema import flag
from mptrain.settings.settings import Settings
from mptrain.tasks.base import Section, Task
from mptrain.tasks.forecast.options import ForecastOptions
from mptrain.training.inputs import Inputs, Sources
from mptrain.training.run import Result, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mptrain.tasks.forecast.reading.dataset import SeriesData

# The settings of other kinds of data, and of tables whose rows are samples.
FOREIGN = (
    *("labels", "targets", "shape", "patch", "signals", "positive", "likeliest"),
    *("features", "weight", "split_by", "split_time", "text"),
)
# About what a run holds of its series at once: the histories of backtests, and their windows.
BYTES_PER_VALUE = 256
KNOWN_COPIES = 4
PICK = ("series", "the keys of a series to draw, with commas")

log = logging.getLogger("mptrain")


class Forecasting(Task):
    name = "forecast"
    target_kind = "numbers"
    options = ForecastOptions
    loss = AbsoluteError()
    request_options = ("interval",)
    headers = ("prediction", "prediction,lower,upper")
    plot_kinds = ("forecast", "outcome")
    plot_picks: ClassVar = {"forecast": PICK, "outcome": PICK}
    keeps_data = True
    refusals: ClassVar = {
        "export": "its scaling and its local models are outside the networks; `serve` runs it",
        "audit": "a series has no labels to doubt; `plot --kind outcome` shows the worst forecasts",
        "explain": "to see what a column does, give `predict --data` another future of it",
        "drift": "`eval` scores the forecasts against newer values",
        "gradcheck": "its networks read windows that are drawn during the run",
        "--layer": "its networks read scaled windows, and not the table's rows",
        "--id": "each row of a forecast has its series and time",
        "--rejects": "name an unreadable cell in --missing, which makes it a gap",
    }

    def describe(self, preprocessing: Preprocessing) -> str:
        from mptrain.tasks.forecast.reading.layout import layout_of

        return f"{self.name} {layout_of(preprocessing).target.name!r}"

    def prepare(self, settings: Settings) -> Settings:
        from mptrain.tasks.forecast.model.recipe import refuse_flags

        refuse_flags(settings)
        if foreign := [key for key in FOREIGN if settings.chosen.get(key)]:
            raise InputError(f"{flag(foreign[0])} does not apply to --task {self.name}")
        return settings

    def read(self, settings: Settings, read_options: ReadOptions, sources: Sources) -> Inputs:
        from mptrain.tasks.forecast.reading.learn import learn_series

        if given := [key for key in ("val", "test") if sources[key] is not None]:
            raise InputError(f"--{given[0]} does not apply: `eval` scores against later values")
        return Inputs(learn_series(sources["data"], read_options, settings.group(ForecastOptions)))

    def describe_inputs(self, inputs: Inputs) -> None:
        from mptrain.tasks.forecast.showing import words

        data = _series(inputs.train)
        size, steps = words.summary(data.history, data.layout)
        log.info(f"{self.describe(data.preprocessing)}: {size}")
        log.info(steps)
        if line := words.early_ends(data.history, data.layout):
            log.info(line)

    def hint(self, source: Source, read_options: ReadOptions, data: Dataset) -> str | None:
        table = data.preprocessing.table
        if not table or len(table.targets) != 1 or len(data.preprocessing.labels.get("y", ())) == 2:
            return None
        dates = [column.name for column in table.columns if column.kind == "date"]
        years = [column.name for column in table.columns if column.name.lower() == "year"]
        if not (time := next(filter(None, [table.split_time, *dates, *years]), None)):
            return None
        from mptrain.tasks.forecast.reading.hint import hint

        return hint(source, read_options, data, time)

    def default_share(self, settings: Settings, data: Dataset) -> float:
        return 0.0

    def read_more(self, source: Source, model: Model, read_options: ReadOptions) -> Dataset:
        from mptrain.tasks.forecast import answers

        return answers.read(source, model, read_options)

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        from mptrain.tasks.forecast.model.recipe import recipe

        layout = _series(data).layout
        found = {"time": ",".join(layout.time), "horizon": layout.horizon}
        found |= {"series": ",".join(layout.series)} if layout.series else {}
        return found | recipe(settings, _series(data).panel)

    def run_bytes(self, data: Dataset) -> int:
        panel = _series(data).panel
        return BYTES_PER_VALUE * len(panel.values) + KNOWN_COPIES * panel.known.nbytes

    def fit(self, run: Run) -> Result:
        from mptrain.tasks.forecast.model.fit import fit

        data = _series(run.inputs.train)
        result = fit(run, data.panel, data.extras)
        if result.get("val_mase") is not None and result["val_mase"] >= result["val_mase_naive"]:
            log.warning("in the backtests, the model did no better than seasonal naive")
        return result

    def facts(self, model: Model) -> dict[str, Any]:
        from mptrain.tasks.forecast.model.forecaster import facts
        from mptrain.tasks.forecast.reading.layout import history_of, layout_of
        from mptrain.tasks.forecast.showing import words

        if model.checkpoint is not None:
            return facts(model)
        return words.facts(history_of(model), layout_of(model.preprocessing)) | facts(model)

    def reads_tables(self, model: Model) -> bool:
        return True

    def check_interval(self, model: Model, level: float) -> None:
        if not 0 < level < 1:
            raise InputError(
                f"--interval takes a share between 0 and 1, such as 0.9, not {level:g}"
            )

    def products(self, model: Model) -> Products:
        from mptrain.tasks.forecast.reading.layout import layout_of

        layout = layout_of(model.preprocessing)
        return Products(keys=(*layout.series, *layout.time))

    def outputs(
        self, session: InferenceSession, request: Request
    ) -> Generator[PredictionBatch, None, None]:
        yield self._predicted(session, request)[0]

    def predict(
        self, session: InferenceSession, request: Request, writers: Writers
    ) -> Iterator[Columns]:
        yield self._predicted(session, request)[1]

    def _predicted(
        self, session: InferenceSession, request: Request
    ) -> tuple[PredictionBatch, Columns]:
        from mptrain.tasks.forecast import answers

        if request.interval is not None:
            self.check_interval(session.model, request.interval)
        return answers.predicted(session, request)

    def report(self, session: InferenceSession, request: Request) -> dict[str, Any]:
        from mptrain.tasks.forecast import answers

        return answers.evaluated(session, request)

    def reports_rmse(self, model: Model) -> bool:
        return False

    def shown_scores(self, scores: dict[str, Any]) -> dict[str, Any]:
        from mptrain.tasks.forecast.showing.scores import for_people

        return for_people(scores)

    def sections(self, session: InferenceSession, result: Result) -> list[Section]:
        from mptrain.tasks.forecast.showing.page import sections

        return sections(session, result)

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        from mptrain.tasks.forecast import answers

        return answers.drawn(session, _series(data), columns, is_scored=kind == "outcome")


def _series(data: Dataset) -> "SeriesData":
    from mptrain.tasks.forecast.reading.dataset import SeriesData

    assert isinstance(data, SeriesData)
    return data
