"""A network's maps of a photo: brought to the photo's own size, and drawn over it."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mptrain.data.images.depth import row_strips
from mptrain.data.images.listing import folder_of
from mptrain.data.load import load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.sources import Source, is_photos
from mptrain.errors import InputError
from mptrain.inference.batches import check_finite
from mptrain.inference.features import each_value
from mptrain.inference.outputs import with_copies_found
from mptrain.inference.session import InferenceSession

# The outputs of a load have at most so many values.
LOAD_VALUES = 2**22
OPACITY = 0.55


class PhotoMaps(NamedTuple):
    name: str
    folder: Path
    maps: list[np.ndarray]  # H×W×C for each layer, at the network's size.
    page: int
    unit: int = 0  # A number from 0 that its near copies share, if they were looked for.

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def size(self) -> tuple[int, int]:
        from mptrain.data.images.image_files import image_shape  # Loads Pillow.

        return image_shape(self.path, self.page)[:2]


def each_photo(
    session: InferenceSession,
    source: Source,
    read_options: ReadOptions,
    layers: Sequence[str],
    finds_copies: bool = False,
) -> Generator[PhotoMaps, None, None]:
    model = session.model
    if not is_photos(source):
        raise InputError(f"a model of the task {model.preprocessing.task} needs image files here")
    if read_options.id_column:
        raise InputError(f"--id does not apply to the task {model.preprocessing.task}")
    photos = ReadOptions(arrays=("x",), skip_bad=read_options.skip_bad, page=read_options.page)
    data = load_like(source, model.preprocessing, photos)
    assert data.files
    units = with_copies_found(data).units() if finds_copies else np.arange(len(data))
    named = zip(data.files, units.tolist(), strict=True)
    page = read_options.page or model.preprocessing.page or 1
    folder = folder_of(Path(source))
    most = max(1, min(64, LOAD_VALUES // sum(model.graph.shapes[name].size for name in layers)))
    with (
        session.engine() as (engine, pool),
        closing(each_value(engine, pool, data, layers, most)) as parts,
    ):
        for part in parts:
            for maps in zip(*part, strict=True):
                name, unit = next(named)
                check_finite(maps[0][np.newaxis], "prediction", [name], 0)
                yield PhotoMaps(name, folder, list(maps), page, unit)


def enlarged(values: np.ndarray, height: int, width: int) -> Iterator[tuple[slice, np.ndarray]]:
    """H×W×C at that size, bilinearly, as strips of C×rows×width with the rows that they fill."""
    from PIL import Image

    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in values.transpose(2, 0, 1)]
    scale = values.shape[0] / height
    for rows in row_strips(height, width * len(planes)):
        box = (0, rows.start * scale, values.shape[1], min(rows.stop * scale, values.shape[0]))
        size = (width, rows.stop - rows.start)
        yield (
            rows,
            np.array([plane.resize(size, Image.Resampling.BILINEAR, box) for plane in planes]),
        )


def blended(photo: np.ndarray, colours: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Bytes of grey or RGB under RGB colours, each as opaque as its strength from 0 to 1 says."""
    shown = photo if photo.shape[-1] == 3 else photo[..., :1]
    opacity = OPACITY * strengths[..., np.newaxis].astype(np.float32)
    return np.rint(shown + opacity * (colours.astype(np.float32) - shown)).astype(np.uint8)
