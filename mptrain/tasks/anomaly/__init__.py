"""Finding defects, after learning from good photos only."""

import logging
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source
from mptrain.errors import InputError
from mptrain.inference.doubts import Doubt
from mptrain.inference.maps import each_photo
from mptrain.inference.requests import Columns, Picture, Products, Request, Writers
from mptrain.inference.scored import Scored
from mptrain.inference.session import InferenceSession
from mptrain.net.backbones.hub import EXAMPLE
from mptrain.net.layers.base import Shape
from mptrain.net.model import Model
from mptrain.runs.folder import RunFolder
from mptrain.runs.held_out import write_held_out
from mptrain.settings.config import read_shared_config
from mptrain.settings.groups import Fraction, Group
from mptrain.settings.schema import flag
from mptrain.settings.settings import Settings
from mptrain.tasks.anomaly import verdicts
from mptrain.tasks.anomaly.doubts import odd_photos
from mptrain.tasks.anomaly.patchcore import HEAT_MAP, PatchCore, patchcore_net
from mptrain.tasks.anomaly.thresholds import FALSE_ALARMS
from mptrain.tasks.anomaly.truth import load_defects, load_labelled
from mptrain.tasks.base import Task
from mptrain.training.backbone import backbone_of
from mptrain.training.inputs import Inputs, Sources, read_options_of
from mptrain.training.run import Result, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# By default a photo gets as many pixels as a square of this side has.
SIDE = 256
TARGET_PATHS = ("labels", "targets")

log = logging.getLogger("mptrain")


class AnomalyOptions(Group, frozen=True):
    title = "finding defects"
    needs = "--task anomaly"
    changeable = ("false_alarms",)

    false_alarms: Annotated[
        Fraction | None, f"the share of good photos to flag ({FALSE_ALARMS}, or as defects suggest)"
    ] = None


class Anomaly(Task):
    name = "anomaly"
    target_kind = "none"
    options = AnomalyOptions
    loss = None
    request_options = ("threshold",)
    headers = ("score,prediction",)
    plot_kinds = ("mistakes",)

    def prepare(self, settings: Settings) -> Settings:
        if not settings.network.backbone:
            raise InputError(f"--task anomaly needs --backbone, such as {EXAMPLE}")
        for key in TARGET_PATHS:
            if getattr(settings.data, key):
                raise InputError(f"{flag(key)} does not apply: --task anomaly has no targets")
        # A stored run without `split` set its threshold on good photos alone, and keeps to that.
        false_alarms = FALSE_ALARMS if _resumes_unsplit_run(settings) else None
        return settings.with_defaults({"stream": True, "epochs": 1.0, "false_alarms": false_alarms})

    def default_share(self, settings: Settings, data: Dataset) -> float:
        return 0.0

    def read_options(self, settings: Settings, general: ReadOptions) -> ReadOptions:
        return replace(general, whole_side=SIDE, good_only=True)

    def read(self, settings: Settings, read_options: ReadOptions, sources: Sources) -> Inputs:
        """--val and --test may have defective photos too, and are read as `eval` reads them."""
        train, val, _ = super().read(settings, read_options, {**sources, "val": None, "test": None})
        parts = {"val": val, "test": None}
        for key in parts:
            if sources[key] is not None:
                own = replace(read_options, targets=getattr(settings.data, f"{key}_targets"))
                parts[key] = load_labelled(sources[key], train.preprocessing, own, key == "val")
        return Inputs(train, parts["val"], parts["test"])

    def read_more(self, source: Source, model: Model, read_options: ReadOptions) -> Dataset:
        return load_labelled(source, model.preprocessing, read_options, good_unless_told=False)

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        if settings.network.has_layers:
            return {}
        source = Shape(*data.preprocessing.shapes["x"])
        return {"net": patchcore_net(source, backbone_of(settings.network))}

    def fit(self, run: Run) -> Result:
        patchcore = PatchCore(run, self.head(run.inputs.train.preprocessing))
        settings = run.settings
        false_alarms = settings.group(AnomalyOptions).false_alarms
        general = read_options_of(settings.data, settings.table, settings.network, "none")
        defects = load_defects(
            settings.data, run.inputs.train, self.read_options(settings, general)
        )

        def write_more(folder: RunFolder) -> None:
            assert patchcore.held_out
            write_held_out(folder.held_out, patchcore.held_out)

        return run.fit_at_once(
            patchcore.model,
            lambda resumed: patchcore.fit(resumed, false_alarms, defects),
            write_more,
        )

    def facts(self, model: Model) -> dict[str, Any]:
        return {"threshold": verdicts.levels_of(model).threshold}

    def products(self, model: Model) -> Products:
        return Products(maps=True)

    def predict(
        self, session: InferenceSession, request: Request, writers: Writers
    ) -> Iterator[Columns]:
        model = session.model
        threshold = verdicts.threshold_of(model, request.threshold)
        log.info(f"a photo is an anomaly if its score is above {threshold:.6g}")
        layers = [model.graph.output, HEAT_MAP]
        with closing(each_photo(session, request.source, request.read_options, layers)) as photos:
            for photo in photos:
                if writers.map:
                    strips = verdicts.heat_map(photo, model, threshold)
                    writers.map(Picture(photo.name, strips, photo.size[0]))
                score = photo.maps[0].ravel()
                verdict = "anomaly" if score.item() > threshold else "good"
                yield [("file", [photo.name]), ("score", score), ("prediction", [verdict])]

    def report(self, session: InferenceSession, request: Request) -> dict[str, Any]:
        return verdicts.report(session, request.source, request.read_options, request.threshold)

    def reports_rmse(self, model: Model) -> bool:
        return False

    def doubts(self, model: Model, scored: Scored) -> list[Doubt] | None:
        return odd_photos(scored, verdicts.levels_of(model).threshold)

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        from mptrain.plots import pictures

        return pictures.mistakes(*verdicts.wrong_verdicts(session, data))


def _resumes_unsplit_run(settings: Settings) -> bool:
    """Whether the run in --out is resumed, and its config has no `split`."""
    config = Path(settings.output.out or "") / "config.toml"
    return settings.output.resume and config.is_file() and "split" not in read_shared_config(config)


TASKS = (Anomaly(),)
