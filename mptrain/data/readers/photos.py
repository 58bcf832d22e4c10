"""Photos: a folder of them, a pattern, or one image file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from mptrain.data.dataset import RawData
from mptrain.data.images.boxes import refuse_boxes
from mptrain.data.images.listing import list_images
from mptrain.data.paths import Source, file_of, is_pattern, path_of
from mptrain.data.preprocessing import IMAGE_SUFFIXES, ReadOptions
from mptrain.data.reader import Match, Reader, refuse_table_options
from mptrain.errors import InputError


class Photos(Reader):
    """Its methods import the modules that decode, since those load Pillow."""

    def matches(self, source: Source, read_options: ReadOptions) -> Match:
        if file := file_of(source):
            return Match.CERTAIN if file.suffix.lower() in IMAGE_SUFFIXES else Match.NO
        return Match.FALLBACK if path_of(source) else Match.NO

    def files(self, path: Path) -> Iterable[str]:
        listing = list_images(path)
        return [f"{listing.folder}/{name}" for name in listing.images]

    def prepare(self, source: Source, read_options: ReadOptions) -> ReadOptions:
        from mptrain.data.images.photo_sizes import with_photo_size

        suffix = Path(source).suffix.lower()
        if is_pattern(source) and suffix[1:].isalnum() and suffix not in IMAGE_SUFFIXES:
            raise InputError(f"{source} does not exist; a pattern can only name images or tables")
        for annotations in filter(None, (read_options.labels, read_options.targets)):
            refuse_boxes(Path(annotations))
        refuse_table_options(source, read_options)
        if not read_options.trained:
            return with_photo_size(Path(source), read_options)
        if read_options.trained.table:
            raise InputError(f"{source} is not a table, and the model was trained on one")
        return read_options

    def read(self, source: Source, read_options: ReadOptions) -> RawData:
        from mptrain.data.images import folders, masks, pairs

        if read_options.target_kind == "masks" and "y" in read_options.wanted:
            raw_data = masks.read_with_masks(Path(source), read_options)
        elif read_options.targets:
            raw_data = pairs.read_pairs(Path(source), read_options)
        else:
            raw_data = folders.read_folder(Path(source), read_options)
        raw_data.kinds["x"] = "image"
        raw_data.resized = bool(read_options.shape)
        return raw_data

    def each_own_size(self, source: Source, read_options: ReadOptions) -> Iterator[RawData] | None:
        from mptrain.data.images import pairs, photo_sizes

        size = (read_options.shape or ())[:2]
        shapes = photo_sizes.shapes_in(Path(source), read_options)
        if not read_options.patch and all(shape[:2] == size for shape in shapes):
            return None
        return pairs.each_photo(Path(source), read_options)


READER = Photos()
