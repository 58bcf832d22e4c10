"""Reconstructing the input, whose error then says how unusual a sample is."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from mptrain.data.dataset import Dataset
from mptrain.data.preprocessing import Preprocessing
from mptrain.errors import InputError
from mptrain.inference.batches import PredictionBatch
from mptrain.inference.requests import Columns, Products, Request, Writers
from mptrain.inference.session import InferenceSession
from mptrain.net.layers.base import Shape
from mptrain.net.layers.data import Data, data_layers
from mptrain.net.model import Model
from mptrain.settings.settings import Settings
from mptrain.tasks.base import Task
from mptrain.tasks.restore import images, networks
from mptrain.training.head import Head, Layers, unused_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Autoencode(Task):
    name = "autoencode"
    target_kind = "none"
    is_default = True
    request_options = ("full_size", "threshold")
    headers = ("error,peak_error(,above_threshold)?",)
    plot_kinds = ("mistakes",)

    def prepare(self, settings: Settings) -> Settings:
        if settings.network.backbone:
            raise InputError(images.NO_BACKBONE)
        return settings

    def recipe(self, settings: Settings, data: Dataset) -> dict[str, Any]:
        if settings.network.backbone:
            raise InputError(f"{images.NO_BACKBONE}, and this data has no targets: see --task")
        if settings.network.has_layers:
            return {}
        return {"net": networks.autoencoder(Shape(*data.preprocessing.shapes["x"]))}

    def head(self, preprocessing: Preprocessing) -> Head:
        return ReconstructingHead(preprocessing, self.loss)

    def products(self, model: Model) -> Products:
        return Products(images="images", maps=True) if model.makes_images else Products()

    def outputs(
        self, session: InferenceSession, request: Request
    ) -> Generator[PredictionBatch, None, None]:
        if session.model.makes_images:
            return images.made_from(session, request)
        if request.full_size:
            raise InputError("--full-size is for the images that a network makes")
        return super().outputs(session, request)

    def predict(
        self, session: InferenceSession, request: Request, writers: Writers
    ) -> Iterator[Columns]:
        model = session.model
        parts = images.load_parts(model, request.source, request.read_options, request.full_size)
        with closing(images.make(session, parts, compare=True)) as batches:
            for batch in batches:
                images.write_pictures(batch, writers)
                errors, peaks = batch.errors(model)
                columns = request.name_columns(batch.names)
                columns += [("error", errors), ("peak_error", peaks)]
                if request.threshold is not None:
                    columns.append(("above_threshold", (errors > request.threshold).astype(int)))
                yield columns

    def report(self, session: InferenceSession, request: Request) -> dict[str, Any]:
        if request.threshold is not None:
            raise InputError("--threshold needs a classifier")
        return images.report(session, request, reconstructs=True)

    def plot(
        self, kind: str, session: InferenceSession, data: Dataset, columns: list[str]
    ) -> "Figure":
        return images.plot_mistakes(session, data)


class ReconstructingHead(Head):
    """The target is the input itself."""

    def wanted_shape(self, source: Data) -> Shape:
        return source.output_shape([])

    def add_target(self, layers: Layers, first: str) -> str:
        source = data_layers(layers)[first]
        if source.normalize == "none":
            return first
        # Errors stay in the data's own units.
        name = unused_name("target", layers)
        layers[name] = replace(source, normalize="none")
        return name
