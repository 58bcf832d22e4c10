"""The regression whose target is an image: denoising, upscaling, or any other pairs."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.images.degrade import parse_degrade
from mptrain.data.preprocessing import Preprocessing, ReadOptions
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns, Products, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.net.layers.base import Shape
from mptrain.net.layers.data import data_layers
from mptrain.net.layers.losses import Loss
from mptrain.net.layers.spatial import Resize
from mptrain.net.model import Model
from mptrain.settings.groups import Group
from mptrain.settings.settings import Settings
from mptrain.tasks.regress import Regress
from mptrain.tasks.restore import images, networks
from mptrain.tasks.restore.tiles import can_tile
from mptrain.training.head import Head, Layers, unused_name
from mptrain.training.networks import MIN_IMAGE_SIDE
from mptrain.training.recipes import Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UPSCALE = Recipe(
    batch_size=16, lr=0.003, weight_decay=0.0, samples=40_000, epochs=(3, 200), augment="turn"
)


class ImageToImageOptions(Group, frozen=True):
    title = "image to image"
    needs = "photos, with --task regress or no --task"
    lists = ("degrade",)

    degrade: Annotated[
        str | None, "make inputs from the images: noise:0.1, downscale:2 or both"
    ] = None


class ImageToImage(Regress):
    options = ImageToImageOptions
    request_options = ("full_size",)
    plot_kinds = ("mistakes",)

    def is_asked_for(self, settings: Settings) -> bool:
        has_pairs = settings.group(ImageToImageOptions).degrade or settings.data.targets
        return bool(has_pairs) and settings.task in (None, self.name)

    def suits(self, preprocessing: Preprocessing) -> bool:
        return preprocessing.kind_of("y") == "image"

    def serves(self, model: Model) -> bool:
        # A network with several losses may make images whatever its data's targets are.
        is_supervised = model.preprocessing.target_kind in ("classes", "numbers")
        return is_supervised and model.makes_images

    def describe(self, preprocessing: Preprocessing) -> str:
        if not preprocessing.degrade:
            return "image to image"
        return "upscale" if parse_degrade(preprocessing.degrade).downscale > 1 else "denoise"

    def prepare(self, settings: Settings) -> Settings:
        if settings.network.backbone and settings.group(ImageToImageOptions).degrade:
            raise InputError(images.NO_BACKBONE)
        return super().prepare(settings)

    def read_options(self, settings: Settings, general: ReadOptions) -> ReadOptions:
        if general.target_kind not in (None, "numbers"):
            raise InputError("--targets and --degrade cannot go with this network's loss")
        degrade = settings.group(ImageToImageOptions).degrade
        if degrade:
            parse_degrade(degrade)
        return replace(general, degrade=degrade, target_kind="numbers")

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        preprocessing = data.preprocessing
        if settings.network.has_layers or settings.network.backbone:
            return super().recipe(settings, data)
        source = Shape(*preprocessing.shapes["x"])
        target = Shape(*preprocessing.shapes["y"])
        is_shrunk = preprocessing.degrade and parse_degrade(preprocessing.degrade).downscale > 1
        if is_shrunk and preprocessing.patches:
            chosen = UPSCALE.choices(settings.optimizer, settings.stopping, len(data))
            return chosen | {"net": networks.upscaler(source, target)}
        if min(source.height, source.width) < MIN_IMAGE_SIDE:
            return super().recipe(settings, data)
        return {"net": networks.image_net(source, target)}

    def head(self, preprocessing: Preprocessing) -> Head:
        return EnlargingHead(preprocessing, self.loss)

    def products(self, model: Model) -> Products:
        return Products(rows=False, images="images")

    def outputs(
        self, session: InferenceSession, request: Request
    ) -> Generator[PredictionBatch, None, None]:
        # A photograph that is to be improved is wanted at its own size, however training went.
        if request.full_size is None:
            request = request._replace(full_size=can_tile(session.model))
        return images.made_from(session, request)

    def predict(
        self, session: InferenceSession, request: Request, writers: Writers
    ) -> Iterator[Columns]:
        with closing(self.outputs(session, request)) as batches:
            for batch in batches:
                images.write_pictures(batch, writers)
                yield [("file", batch.names or [""] * len(batch))]

    def report(self, session: InferenceSession, request: Request) -> dict[str, Any]:
        return images.report(session, request, reconstructs=False)

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        return images.plot_mistakes(session, data)


class EnlargingHead(Head):
    """A network that keeps the size, but must make larger images, is given its input enlarged."""

    def adapt_output(
        self, layers: Layers, first: str, loss: Loss, given: Shape, wanted: Shape
    ) -> Loss:
        source = data_layers(layers)[first].source
        is_image = self.preprocessing.kind_of("x") != "vector"
        keeps_size = (given.height, given.width) == (source.height, source.width)
        if is_image and keeps_size and wanted.height > given.height:
            _enlarge_input(layers, first, wanted)
        return super().adapt_output(layers, first, loss, given, wanted)


def _enlarge_input(layers: Layers, first: str, size: Shape) -> None:
    """Puts a resize between the data layer and all layers that read it."""
    enlarged = unused_name("enlarged", layers)
    others = {name: layers.pop(name) for name in list(layers) if name != first}
    layers[enlarged] = Resize(height=size.height, width=size.width)
    for name, layer in others.items():
        inputs = tuple(enlarged if source == first else source for source in layer.inputs)
        layers[name] = replace(layer, inputs=inputs)
