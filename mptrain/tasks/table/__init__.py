"""A class or numbers for each row of a table."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Features, Preprocessing, ReadOptions
from mptrain.data.tables.columns import Table
from mptrain.data.tables.formats.parts import is_label_table
from mptrain.data.tables.raw import listed
from mptrain.errors import InputError
from mptrain.inference import outputs
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns, Request
from mptrain.inference.session import InferenceSession
from mptrain.net.layers.data import data_layers
from mptrain.net.layers.ensemble import ensemble_layers
from mptrain.net.model import Model, read_model
from mptrain.settings.groups import NetworkSettings, TableSettings
from mptrain.settings.settings import Settings
from mptrain.tasks.classify import Classify
from mptrain.tasks.regress import Regress
from mptrain.tasks.supervised.task import Supervised
from mptrain.tasks.supervised.transfer import NEVER
from mptrain.tasks.table.defaults import BUDGETS, Effort, table_net, table_training
from mptrain.tasks.table.fit import TableFit
from mptrain.tasks.table.head import TableHead
from mptrain.tasks.table.intervals import check_interval, interval_ends
from mptrain.tasks.table.options import TableOptions
from mptrain.tasks.table.texts import read_with_encoder, texts_in_training, with_text_defaults
from mptrain.training.build import written_layers
from mptrain.training.head import Head, open_loss, parse_loss
from mptrain.training.inputs import Inputs, Sources
from mptrain.training.run import Result, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXPLAINING_PLOTS = ("importance", "dependence")


class OnTable(Supervised):
    """The special case of a table with a --target, whose default model is a bagged ensemble."""

    options = TableOptions
    request_options = (*Supervised.request_options, "interval")
    headers = (
        *Supervised.headers,
        "prediction,lower,upper",
        "prediction_.*(,(prediction|lower|upper)_.*)+",
    )
    plot_kinds = (*Supervised.plot_kinds, *EXPLAINING_PLOTS)
    plot_picks: ClassVar = {"dependence": ("column", "for dependence")}

    def is_asked_for(self, settings: Settings) -> bool:
        has_target = settings.table.target and not is_label_table(settings.data.labels)
        return bool(has_target) and settings.task in (None, self.name)

    def suits(self, preprocessing: Preprocessing) -> bool:
        return bool(preprocessing.table and preprocessing.table.target)

    def describe(self, preprocessing: Preprocessing) -> str:
        assert preprocessing.table
        return f"{self.name} {listed(column.name for column in preprocessing.table.targets)}"

    def prepare(self, settings: Settings) -> Settings:
        return with_text_defaults(settings)

    def read_options(self, settings: Settings, general: ReadOptions) -> ReadOptions:
        general = replace(general, backbone=False)  # It is one for texts, and not for photos.
        network = settings.network
        earlier = read_model(network.init_from).preprocessing.table if network.init_from else None
        options = settings.group(TableOptions)
        if own := _resumed_table(settings):
            general = replace(general, earlier=own, resumes=True)
        if _features(settings.table, network, options.effort, earlier) == "plain":
            if options.families:
                raise InputError("--blend is for the default network, or for --features rich")
            return general
        if not own and earlier and earlier.features:
            general = replace(general, earlier=earlier)
        # Members that each leave out a fold take the place of a split.
        return replace(
            general,
            features="rich",
            bagged=general.val_split is None and _can_be_bagged(network),
        )

    def read(self, settings: Settings, read_options: ReadOptions, sources: Sources) -> Inputs:
        inputs = read_with_encoder(settings, read_options, sources)
        if settings.network.loss and parse_loss(settings.network.loss).link == "exp":
            _check_counts(inputs.train)
        return inputs

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        preprocessing = data.preprocessing
        assert preprocessing.table
        if not preprocessing.table.features:
            return super().recipe(settings, data)
        budget = BUDGETS[settings.group(TableOptions).effort or "default"]
        if all(column.vector for column in preprocessing.table.features.columns):
            budget = budget._replace(updates=budget.updates // 2)  # Its network is shallow.
        chosen = {"features": "rich", **table_training(settings, budget, len(data))}
        if preprocessing.table.encoder and settings.stopping.is_open:
            chosen["save_every"] = NEVER  # Writing the encoder takes longer than a block.
        if not settings.network.has_layers:
            chosen["net"] = table_net(settings, budget, data)
            chosen["blend"] = "all"
        return chosen

    def head(self, preprocessing: Preprocessing) -> Head:
        return TableHead(preprocessing, self.loss)

    def fit(self, run: Run) -> Result:
        with texts_in_training(run.inputs.train):
            return TableFit(run, self.head(run.inputs.train.preprocessing)).fit()

    def check_interval(self, model: Model, level: float) -> None:
        check_interval(model, level)

    def outputs(
        self, session: InferenceSession, request: Request
    ) -> Generator[PredictionBatch, None, None]:
        model = session.model
        level = request.interval
        if level is not None:
            check_interval(model, level)
        for data in outputs.unlabelled_parts(session, request):
            with closing(outputs.batches_of(session, request, data)) as batches:
                for batch in batches:
                    if level is not None:
                        batch.ends = interval_ends(model, data, batch.start, batch.outputs, level)
                    yield batch
            del data  # Or two chunks would be held while the next is read.

    def columns(self, batch: PredictionBatch, model: Model, request: Request) -> Columns:
        table = model.preprocessing.table
        assert table
        if model.classes or batch.shape[1:] != (len(table.targets),):
            return super().columns(batch, model, request)
        columns: Columns = []
        for place, suffix in enumerate(table.target_suffixes):
            columns.append((f"prediction{suffix}", batch.outputs[:, place]))
            for name, end in zip(("lower", "upper"), batch.ends or (), strict=False):
                columns.append((name + suffix, end[:, place]))
        return columns

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        if kind not in EXPLAINING_PLOTS:
            return super().plot(kind, session, data, columns)
        from mptrain.tasks.table import plots

        return plots.draw(kind, session, data, columns)


class ClassifyTable(OnTable, Classify):
    pass


class RegressTable(OnTable, Regress):
    pass


def _resumed_table(settings: Settings) -> Table | None:
    """The table whose features a resumed run keeps."""
    output = settings.output
    checkpoint = Path(output.out or "", "last.safetensors")
    if not (output.resume and checkpoint.exists()):
        return None
    return read_model(checkpoint).preprocessing.table


def _features(
    table: TableSettings, network: NetworkSettings, effort: Effort | None, earlier: Table | None
) -> Features:
    """Rich features, unless the network or the model to start from was made for plain ones."""
    needs_rich = effort or table.text
    is_normalised = network.normalize not in (None, "none")
    continues_plain = earlier and not earlier.features and not needs_rich
    is_for_plain = network.net or network.layers or is_normalised or continues_plain
    features = table.features or ("plain" if is_for_plain else "rich")
    if features == "rich" and is_normalised:
        raise InputError("--normalize needs --features plain: rich features are scaled already")
    if features == "plain" and needs_rich:
        key = "--effort" if effort else "--text"
        raise InputError(f"{key} is for the default network of a table, or for --features rich")
    return features


def _can_be_bagged(network: NetworkSettings) -> bool:
    """Whether the network is the default one, or ends in an ensemble and has no data layer."""
    layers = written_layers(network)
    if name := open_loss(layers):
        del layers[name]
    ends_in_ensemble = not layers or list(layers)[-1] in ensemble_layers(layers)
    return ends_in_ensemble and not data_layers(layers)


def _check_counts(data: Dataset) -> None:
    assert data.preprocessing.table
    lowest = np.asarray(data.arrays["y"]).min((0, 1, 2))
    for column, value in zip(data.preprocessing.table.targets, lowest, strict=True):
        if value < 0 or column.mean <= 0:
            raise InputError(
                f"--loss poisson needs counts, but the target {column.name!r} has {value:g}"
            )


TASKS = (ClassifyTable(), RegressTable())
