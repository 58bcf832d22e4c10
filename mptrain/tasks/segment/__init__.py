"""A class for each pixel of a photo."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import ReadOptions
from mptrain.inference.maps import each_photo
from mptrain.inference.requests import Columns, Products, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.net.layers.base import Shape
from mptrain.net.layers.pixels import DiceCrossEntropy
from mptrain.net.model import Model
from mptrain.settings.settings import Settings
from mptrain.tasks.base import Task
from mptrain.tasks.segment import evaluation, masks, network, pictures
from mptrain.tasks.supervised.transfer import suggest_backbone
from mptrain.training.backbone import backbone_of
from mptrain.training.fit import BlockFit
from mptrain.training.recipes import Recipe
from mptrain.training.run import Result, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# By default a photo gets as many pixels as a square of this side has.
SIDE = 224
FROM_NOTHING = Recipe(
    batch_size=8,
    lr=0.003,
    weight_decay=0.01,
    samples=32_000,
    epochs=(5, 200),
    augment="zoom:0.6,colour:0.2,flip",
)
PRETRAINED = FROM_NOTHING._replace(samples=11_000, epochs=(5, 100))
FINETUNE = FROM_NOTHING._replace(lr=0.002, samples=7_000, epochs=(3, 60))


class SegmentFit(BlockFit):
    previews = pictures.MaskPreviews


class Segment(Task):
    name = "segment"
    target_kind = "masks"
    is_default = True
    loss = DiceCrossEntropy()
    request_options = ("threshold",)
    plot_kinds = ("mistakes",)

    def prepare(self, settings: Settings) -> Settings:
        return settings.with_defaults({"stream": True})

    def read_options(self, settings: Settings, general: ReadOptions) -> ReadOptions:
        return replace(general, whole_side=SIDE)

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        recipe = FROM_NOTHING
        if settings.network.backbone:
            recipe = FINETUNE if settings.network.finetune else PRETRAINED
        chosen = recipe.choices(settings.optimizer, settings.stopping, len(data))
        if not settings.network.has_layers:
            backbone = backbone_of(settings.network) if settings.network.backbone else None
            shapes = data.preprocessing.shapes
            chosen["net"] = network.u_net(Shape(*shapes["x"]), shapes["y"][2], backbone)
        return chosen

    def fit(self, run: Run) -> Result:
        suggest_backbone(run.settings.network, run.inputs.train)
        return SegmentFit(run, self.head(run.inputs.train.preprocessing)).fit()

    def products(self, model: Model) -> Products:
        return Products(rows=False, images="masks", exact=True)

    def predict(
        self, session: InferenceSession, request: Request, writers: Writers
    ) -> Iterator[Columns]:
        assert writers.image
        coding = masks.coding_of(session.model, request.threshold)
        layers = [session.model.graph.output]
        with closing(each_photo(session, request.source, request.read_options, layers)) as photos:
            for photo in photos:
                writers.image(masks.mask_picture(photo, coding, request.threshold))
                yield [("file", [photo.name])]

    def report(self, session: InferenceSession, request: Request) -> dict[str, Any]:
        return evaluation.report(session, request.source, request.read_options, request.threshold)

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        from mptrain.plots.pictures import mistakes

        return mistakes(*pictures.worst_masks(session, data))


TASKS = (Segment(),)
