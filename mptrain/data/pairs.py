"""Photographs with their targets: paired by file name, whole or in patches."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from mptrain.data.dataset import RawData
from mptrain.data.folders import Images, listing
from mptrain.data.images import image_shape, read_image
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError


def read_pairs(source: Path, read_options: ReadOptions) -> RawData:
    inputs, targets, scale = _paired(source, read_options)
    channels = read_options.target_channels or max(shape[2] for shape in targets.each(image_shape))
    contents = inputs.patches() if read_options.patch else inputs.whole(source)
    height, width = contents.arrays["x"].shape[1:3]
    targets.read_options = replace(
        targets.read_options, shape=(height * scale, width * scale, channels)
    )
    paired = targets.patches(scale) if read_options.patch else targets.whole(targets.folder)
    contents.arrays["y"] = paired.arrays["x"]
    inputs.warn_of_skipped()
    return contents


def each_photo(source: Path, read_options: ReadOptions) -> Iterator[RawData]:
    """Each at its own size. Of `read_options.shape`, only the channels count."""
    assert read_options.shape
    channels, paired = read_options.shape[2], {}
    if read_options.targets:
        inputs, targets, _ = _paired(source, read_options)
        paired = dict(zip(inputs.names, targets.names, strict=True))
    else:
        inputs = Images(*listing(source), read_options)

    def read(path: str) -> RawData:
        name = path.removeprefix(f"{inputs.folder}/")
        contents = RawData({"x": read_image(path, channels)[None]}, files=[name])
        if paired:
            target = f"{targets.folder}/{paired[name]}"
            contents.arrays["y"] = read_image(target, read_options.target_channels or channels)[
                None
            ]
        return contents

    yield from inputs.each(read)
    inputs.warn_of_skipped()


def _paired(source: Path, read_options: ReadOptions) -> tuple[Images, Images, int]:
    """The readable inputs, the target of each, and how many times larger all targets are."""
    inputs = Images(*listing(source), read_options)
    folder, others = listing(Path(read_options.targets or ""))
    by_stem: dict[str, list[str]] = {}
    for other in others:
        by_stem.setdefault(_stem(other), []).append(other)
    partners = {}
    for name in inputs.names:
        found = (
            others if Path(read_options.targets or "").is_file() else by_stem.get(_stem(name), [])
        )
        if len(found) != 1 and name not in found:
            raise InputError(f"{folder} has {len(found) or 'no'} targets named like {name}")
        partners[f"{inputs.folder}/{name}"] = name if name in found else found[0]

    def shapes(path: str) -> list[tuple[int, ...]]:
        pair = (path, f"{folder}/{partners[path]}")
        # Only decoding finds a truncated file, and its partner must go with it.
        return [read_image(p, 1).shape if read_options.skip_bad else image_shape(p) for p in pair]

    sizes = list(inputs.each(shapes))
    scale = max(1, sizes[0][1][0] // sizes[0][0][0])
    for name, (small, large) in zip(inputs.names, sizes, strict=True):
        if large[:2] != (small[0] * scale, small[1] * scale):
            raise InputError(
                f"{name} is {small[0]}x{small[1]} and its target {large[0]}x{large[1]}: all "
                "targets must have their input's size, or the same whole multiple of it"
            )
    names = [partners[f"{inputs.folder}/{name}"] for name in inputs.names]
    return inputs, Images(folder, names, replace(read_options, skip_bad=False)), scale


def _stem(name: str) -> str:
    return name.rpartition(".")[0].casefold()
