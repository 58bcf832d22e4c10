"""The tasks that run a model of `mptrain online`. No run of `train` has them."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, cast

from mptrain.data.dataset import Dataset
from mptrain.data.own_reading import OwnReading
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.tasks.base import Task
from mptrain.tasks.classify import Classify
from mptrain.tasks.regress import Regress
from mptrain.tasks.supervised.task import Supervised
from mptrain.tasks.table import EXPLAINING_PLOTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mptrain.tasks.online.events import EventReader


class Online(Task):
    refusals: ClassVar = {
        "export": "ONNX cannot hash its features: use `mptrain serve` or `mptrain.load`. If it has "
        "learned from lines, `mptrain online -i MODEL --no_stdin --vw_model FILE` writes it for "
        "Vowpal Wabbit",
        "drift": "it keeps no profile of its columns: try `mptrain eval` on the new data",
        "--layer": "it has no layers: `mptrain online -t -r FILE` writes its raw scores",
    }

    def describe(self, preprocessing: Preprocessing) -> str:
        names = "".join(f" {column.name!r}" for column in preprocessing.targets)
        return f"{self.name}{names}, learned online"

    def check_use(self, use: str) -> None:
        if reason := self.refusals.get(use):
            raise InputError(f"{use} does not apply to this online model: {reason}")


class SupervisedOnline(Online, Supervised):
    request_options = tuple(name for name in Supervised.request_options if name != "crops")
    plot_kinds = (*Supervised.plot_kinds, *EXPLAINING_PLOTS)

    def reads_tables(self, model: Model) -> bool:
        return bool(model.preprocessing.columns)

    def read_more(self, source: Source, model: Model, read_options: ReadOptions) -> Dataset:
        """A sample, if the data is long, since a plot holds all that it draws."""
        from mptrain.tasks.online.samples import plotted_sample

        if source is None:
            raise InputError("this plot needs --data: an online model keeps no rows")
        return plotted_sample(source, model, read_options)

    def check_plot(self, kind: str, model: Model) -> None:
        super().check_plot(kind, model)
        if kind == "dependence" and not self.reads_tables(model):
            raise InputError("--kind dependence needs a table's columns: try --kind importance")

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        if kind not in EXPLAINING_PLOTS:
            return super().plot(kind, session, data, columns)
        from mptrain.tasks.online import plots

        return plots.explaining(kind, session, data, columns)


class ClassifyOnline(SupervisedOnline, Classify):
    pass


class RegressOnline(SupervisedOnline, Regress):
    pass


class Choose(Online):
    """A policy: a contextual bandit, or a model of classes with costs."""

    name = "choose"
    target_kind = "none"
    headers = ("event,line,action(,probability|,score)?",)
    refusals: ClassVar = {
        **Online.refusals,
        **dict.fromkeys(
            ("explain", "plot", "report"),
            "it chooses actions: `mptrain eval` estimates its cost from a log, and `mptrain plot` "
            "without --kind draws its cost while it learned",
        ),
        "--rejects": "`mptrain online -t --lenient` goes on past events that cannot be read",
    }

    def outputs(
        self, session: InferenceSession, request: Request
    ) -> Generator[PredictionBatch, None, None]:
        raise InputError(
            "a model that chooses actions gives a table, and no array: "
            "write CSV, or call predict_table"
        )

    def predict(
        self, session: InferenceSession, request: Request, writers: Writers
    ) -> Iterator[Columns]:
        return _event_reader(session.model).answers(request.source, request.read_options)

    def report(self, session: InferenceSession, request: Request) -> dict[str, Any]:
        return _event_reader(session.model).scores(request.source, request.read_options)

    def reports_rmse(self, model: Model) -> bool:
        return False


def _event_reader(model: Model) -> "EventReader":
    assert isinstance(model.preprocessing, OwnReading)
    return cast("EventReader", model.preprocessing.reader)


def task_of(model: Model) -> Online:
    if model.preprocessing.task == Choose.name:
        return Choose()
    return ClassifyOnline() if model.classes else RegressOnline()
