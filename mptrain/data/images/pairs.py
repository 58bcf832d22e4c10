"""Photographs with their targets: paired by file name, whole or in patches."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from mptrain.data.dataset import RawData
from mptrain.data.images.decode import ImageReader
from mptrain.data.images.folders import images_of
from mptrain.data.images.image_files import QUARTER_TURNS
from mptrain.data.images.image_set import Images
from mptrain.data.images.listing import list_images, stem_of
from mptrain.data.images.orientation import target_turns
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from mptrain.runtime.guard import identity


def read_pairs(source: Path, read_options: ReadOptions) -> RawData:
    inputs, targets, scale = _paired(source, read_options)
    channels = read_options.target_channels or max(
        shape[2] for shape in targets.each(targets.shape_of)
    )
    raw_data = inputs.read(source)
    height, width = raw_data.arrays["x"].shape[1:3]
    target_shape = (height * scale, width * scale, channels)
    targets.read_options = replace(targets.read_options, shape=target_shape)
    paired = targets.patches(scale) if read_options.patch else targets.whole(targets.folder)
    raw_data.arrays["y"] = paired.arrays["x"]
    raw_data.pixel_ranges |= paired.pixel_ranges
    return raw_data


def each_photo(source: Path, read_options: ReadOptions) -> Iterator[RawData]:
    """Yield each photo at its own size. Of `read_options.shape`, only the channels count."""
    assert read_options.shape
    channels = read_options.shape[2]
    target_channels = read_options.target_channels or channels
    targets = None
    target_paths = {}
    if read_options.targets:
        inputs, targets, _ = _paired(source, read_options)
        target_paths = dict(zip(inputs.paths(), targets.paths(), strict=True))
    else:
        inputs = images_of(source, read_options)

    def read(path: str) -> RawData:
        name = path.removeprefix(f"{inputs.folder}/")
        raw_data = RawData({"x": inputs.reader.read(path, channels)[None]}, files=[name])
        if targets:
            raw_data.arrays["y"] = targets.reader.read(target_paths[path], target_channels)[None]
        return raw_data

    yield from inputs.each(read)
    inputs.report(inputs.reader.notices())
    if targets:
        targets.report(targets.reader.notices())


def _paired(source: Path, read_options: ReadOptions) -> tuple[Images, Images, int]:
    """Return the readable inputs, the target of each, and how many times larger targets are."""
    inputs = images_of(source, read_options)
    folder, partners = _partners(inputs, Path(read_options.targets or ""))
    prober = ImageReader([], {}, read_options.page)

    def shapes(path: str) -> list[tuple[int, ...]]:
        pair = (path, f"{folder}/{partners[path]}")
        if read_options.skip_bad:
            # Only decoding finds a truncated file, and its partner must go with it.
            return [prober.read(each, 1).shape for each in pair]
        return [inputs.shape_of(each) for each in pair]

    sizes = list(inputs.each(shapes))
    pairs = [(path, f"{folder}/{partners[path]}") for path in inputs.paths()]
    turns = target_turns(pairs, read_options)
    for (_, target), own in zip(pairs, sizes, strict=True):
        if turns.get(target) in QUARTER_TURNS:
            own[1] = (own[1][1], own[1][0])
    first_input, first_target = sizes[0]
    scale = max(1, first_target[0] // first_input[0])
    for name, (small, large) in zip(inputs.names, sizes, strict=True):
        if large[:2] != (small[0] * scale, small[1] * scale):
            raise InputError(
                f"{name} is {small[0]}x{small[1]} and its target {large[0]}x{large[1]}: all "
                "targets must have their input's size, or the same whole multiple of it"
            )
    names = [partners[path] for path in inputs.paths()]
    targets = Images(folder, names, replace(read_options, skip_bad=False), "y")
    targets.reader.turns = turns
    return inputs, targets, scale


def _partners(inputs: Images, source: Path) -> tuple[Path, dict[str, str]]:
    """Return the targets' folder, and the name of the target in it for each input's path."""
    listing = list_images(source)
    input_files = set(map(identity, inputs.paths()))
    candidates = [n for n in listing.images if identity(listing.folder / n) not in input_files]
    if not candidates:
        raise InputError(
            "--data and --targets name the same files. If one folder holds both, give patterns "
            f"such as --data '{inputs.folder}/*.jpg' --targets '{inputs.folder}/*.png'; "
            "to reconstruct the inputs, give --task autoencode"
        )
    listing.images = candidates
    listing.report(inputs.read_options.skip_bad)
    by_stem: dict[str, list[str]] = {}
    for candidate in candidates:
        by_stem.setdefault(stem_of(candidate), []).append(candidate)
    single = source.is_file()
    partners = {}
    for name, path in zip(inputs.names, inputs.paths(), strict=True):
        found = candidates if single else by_stem.get(stem_of(name), [])
        if len(found) != 1 and name not in found:
            raise InputError(f"{listing.folder} has {len(found) or 'no'} targets named like {name}")
        partners[path] = name if name in found else found[0]
    return listing.folder, partners
