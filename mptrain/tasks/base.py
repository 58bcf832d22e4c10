"""The task contract: all that differs between one purpose of a model and another."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.load import load_like
from mptrain.data.preprocessing import Preprocessing, ReadOptions, TargetKind
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference import outputs
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.doubts import Doubt, doubts
from mptrain.inference.requests import Columns, Products, Request, Writers
from mptrain.inference.scored import Scored
from mptrain.inference.session import InferenceSession
from mptrain.net.layers.losses import Loss, SquaredError
from mptrain.net.model import Model
from mptrain.settings.groups import Group
from mptrain.settings.settings import Settings
from mptrain.training.backbone import backbone_of
from mptrain.training.fit import BlockFit
from mptrain.training.head import Head
from mptrain.training.inputs import Inputs, Sources, describe_inputs, load_inputs
from mptrain.training.run import Result, Run
from mptrain.training.validation import photo_share, plain_share

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# What an error that is a share counts, for each kind of target.
WRONG_SHARES = {
    "classes": "puts {} in a wrong class",
    "label_sets": "gets {} of its yes-or-no answers on the labels wrong",
    "masks": "gives {} of the pixels a wrong class",
}


class Section(NamedTuple):
    """A part of a report that a task writes itself."""

    title: str
    paragraphs: Sequence[str] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    # Each has a function that draws it, and a caption.
    charts: Sequence[tuple[Callable[[], "Figure"], str]] = ()


class Task:
    """A purpose of a model. A subclass states `name`, `target_kind` and `recipe`.

    The other methods serve a network that learns in blocks and gives a few numbers for each
    sample. A subclass that keeps its parent's `name` is a special case of that task: it takes
    over wherever its `is_asked_for` and `suits` are true.
    """

    # The value of --task, which a model stores.
    name: ClassVar[str] = ""
    # What the readers must give as each sample's target.
    target_kind: ClassVar[TargetKind]
    # Whether data with that kind of target gets this task when no --task is given.
    is_default: ClassVar[bool] = False
    # Its own settings, which become flags of `train`. Any other task refuses them.
    options: ClassVar[type[Group]] = Group
    # The loss of a network that has none. None is for a task that trains no weights.
    loss: ClassVar[Loss | None] = SquaredError()
    # The fields of a `Request` that `predict` and `eval` may set. The others are refused.
    request_options: ClassVar[tuple[str, ...]] = ()
    # Regular expressions for the names of `predict`'s columns, joined by commas, after `file` or
    # the --id columns. A file with such a header counts as an earlier output.
    headers: ClassVar[tuple[str, ...]] = ("prediction", "prediction_0(,prediction_[0-9]+)+")
    # The values of `plot --kind` that it draws from data.
    plot_kinds: ClassVar[tuple[str, ...]] = ()
    # For a kind that draws some of many things: the flag that names those, and its help.
    plot_picks: ClassVar[dict[str, tuple[str, str]]] = {}
    # Whether a model holds its data. Then `predict` and `plot` need no --data, a source may be
    # None, and `plot` draws the first of `plot_kinds` unless it is told another.
    keeps_data: ClassVar[bool] = False
    # The commands, and flags of `predict`, that do not apply to its models, each with the reason.
    refusals: ClassVar[dict[str, str]] = {}

    def is_asked_for(self, settings: Settings) -> bool:
        """Whether it is to read the data, judged by the settings alone."""
        return settings.task == self.name

    def suits(self, preprocessing: Preprocessing) -> bool:
        """Whether it can learn from such data, which has been read for a task of its name."""
        return True

    def serves(self, model: Model) -> bool:
        """Whether it can run a stored model."""
        return model.preprocessing.task == self.name and self.suits(model.preprocessing)

    def describe(self, preprocessing: Preprocessing) -> str:
        """What people call it."""
        return self.name

    def check_use(self, use: str) -> None:
        """Refuses a command or a flag that is among the `refusals`."""
        if reason := self.refusals.get(use):
            raise InputError(f"{use} does not apply to the task {self.name}: {reason}")

    def prepare(self, settings: Settings) -> Settings:
        """The settings with those defaults that come before the data. Refuses what cannot apply."""
        # Reading a photo takes no time beside a backbone, and memory stays flat.
        return settings.with_defaults({"stream": True} if settings.network.backbone else {})

    def read_options(self, settings: Settings, general: ReadOptions) -> ReadOptions:
        """What the readers are asked, given what any task would ask."""
        return general

    def read(self, settings: Settings, read_options: ReadOptions, sources: Sources) -> Inputs:
        """The training data, and any validation and test data that were given."""
        if read_options.backbone:
            backbone = backbone_of(settings.network)
            size, unit = backbone.input.size, backbone.side_unit
            read_options = replace(read_options, backbone_size=size, side_unit=unit)
        return load_inputs(settings.data, read_options, sources)

    def describe_inputs(self, inputs: Inputs) -> None:
        """Logs what has been read."""
        describe_inputs(inputs, self.describe(inputs.train.preprocessing))

    def hint(self, source: Source, read_options: ReadOptions, data: Dataset) -> str | None:
        """A line that offers this task, if it suits data that another task has read."""
        return None

    def default_share(self, settings: Settings, data: Dataset) -> float:
        """The share of the data to hold out for validation, if the user says nothing of that."""
        has_default_net = not settings.network.has_layers
        if data.files and has_default_net and not data.preprocessing.table:
            return photo_share(data)
        return plain_share(data)

    def read_more(self, source: Source, model: Model, read_options: ReadOptions) -> Dataset:
        """More data with its targets, prepared as the model's training data was."""
        return load_like(source, model.preprocessing, read_options)

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        """Defaults by their keys, for this training data. Whatever the user chose wins.

        It gives `net` unless `settings.network.has_layers`.
        """
        raise NotImplementedError

    def head(self, preprocessing: Preprocessing) -> Head:
        """What joins the written layers to the data."""
        return Head(preprocessing, self.loss)

    def run_bytes(self, data: Dataset) -> int | None:
        """The memory that a sweep reserves for a run, unless it follows from the network."""
        return None

    def fit(self, run: Run) -> Result:
        """Trains the model, fills the run's folder, and returns what `train` prints."""
        return BlockFit(run, self.head(run.inputs.train.preprocessing)).fit()

    def facts(self, model: Model) -> dict[str, Any]:
        """What `info` says of a model, besides what it says of all."""
        return {}

    def reads_tables(self, model: Model) -> bool:
        """Whether the data for a model is a table."""
        return model.preprocessing.table is not None

    def check_interval(self, model: Model, level: float) -> None:
        """Refuses an --interval that the model cannot give, before any data is read."""

    def products(self, model: Model) -> Products:
        """What `predict` can write, besides an array."""
        return Products()

    def outputs(
        self, session: InferenceSession, request: Request
    ) -> Generator[PredictionBatch, None, None]:
        """The predictions as arrays, in parts: for Python, and for `predict --out FILE.npy`."""
        return outputs.each_batch(session, request)

    def predict(
        self, session: InferenceSession, request: Request, writers: Writers
    ) -> Iterator[Columns]:
        """The rows that `predict` writes, in parts. Any pictures go to `writers` as they pass."""
        with closing(self.outputs(session, request)) as batches:
            for batch in batches:
                yield request.name_columns(batch.names) + batch.columns("prediction")

    def report(self, session: InferenceSession, request: Request) -> dict[str, Any]:
        """What `eval` prints. A value that is a dict of dicts is printed as a table."""
        data = self.read_more(request.source, session.model, request.read_options)
        return outputs.error_and_loss(session, data)

    def reports_rmse(self, model: Model) -> bool:
        """Whether the `error` of its report is a root mean square, and not a share."""
        return model.graph.has_loss and model.graph.main_loss.reports_rmse

    def shown_scores(self, scores: dict[str, Any]) -> dict[str, Any]:
        """The scores of `train` or `eval` that are printed for people."""
        return scores

    def sections(self, session: InferenceSession, result: Result) -> list[Section]:
        """The report of a run, in place of the usual one on held-out samples; or nothing."""
        return []

    def error_in_words(self, model: Model) -> str:
        """What the model does if its error is `{}`: the rest of a sentence, for the report."""
        if self.reports_rmse(model):
            return "is typically off by {} (the root mean square error)"
        return WRONG_SHARES.get(self.target_kind, "gets {} of its verdicts wrong")

    def doubts(self, model: Model, scored: Scored) -> list[Doubt] | None:
        """The held-out samples whose targets are probably wrong; None if there are no targets."""
        return None if self.target_kind == "none" else doubts(model, scored)

    def check_plot(self, kind: str, model: Model) -> None:
        """Refuses a kind of plot that the model cannot give, before any data is read."""
        if kind not in self.plot_kinds:
            raise InputError(f"--kind {kind} does not apply to the task {self.name}")

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        """Draws one of `plot_kinds`, with the `columns` or other things that `plot_picks` names.

        It imports matplotlib only here, since that is an extra.
        """
        raise NotImplementedError
