"""The tasks that run a model of `mptrain online`. No run of `train` has them."""

from typing import TYPE_CHECKING, ClassVar

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference.session import InferenceSession
from mptrain.net.model import Model
from mptrain.tasks.classify import Classify
from mptrain.tasks.regress import Regress
from mptrain.tasks.supervised.task import Supervised
from mptrain.tasks.table import EXPLAINING_PLOTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Online(Supervised):
    request_options = tuple(name for name in Supervised.request_options if name != "crops")
    plot_kinds = (*Supervised.plot_kinds, *EXPLAINING_PLOTS)
    refusals: ClassVar = {
        "export": "`mptrain online -i MODEL --no_stdin` writes it for Vowpal Wabbit with "
        "--vw_model FILE, and as text with --readable_model FILE",
        "drift": "it keeps no profile of its columns: try `mptrain eval` on the new data",
        "--layer": "it has no layers: `mptrain online -t -r FILE` writes its raw scores",
    }

    def describe(self, preprocessing: Preprocessing) -> str:
        names = "".join(f" {column.name!r}" for column in preprocessing.targets)
        return f"{self.name}{names}, learned online"

    def check_use(self, use: str) -> None:
        if reason := self.refusals.get(use):
            raise InputError(f"{use} does not apply to an online model: {reason}")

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


class ClassifyOnline(Online, Classify):
    pass


class RegressOnline(Online, Regress):
    pass


def task_of(model: Model) -> Online:
    return ClassifyOnline() if model.classes else RegressOnline()
