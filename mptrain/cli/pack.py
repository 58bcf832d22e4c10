"""Turn a folder of images, in sorted order, into one file of raw bytes."""

import math
from functools import partial
from pathlib import Path

from mptrain.cli.common import Parser, print_result
from mptrain.cli.flags import add_settings
from mptrain.data.images.folders import write_raw
from mptrain.data.preprocessing import IMAGE_SUFFIXES, ReadOptions, parse_sides
from mptrain.data.sources import files_of
from mptrain.data.tables.formats.parts import TABLE_SUFFIXES
from mptrain.errors import InputError
from mptrain.runtime.files import write_whole
from mptrain.runtime.guard import check_outputs, check_replaceable
from mptrain.settings.settings import checked


def _is_packed(path: Path, image_bytes: int, count: int) -> bool:
    """Whether a file could be an earlier pack. Raw bytes show nothing but their length."""
    size = path.stat().st_size
    if path.suffix.lower() == ".raw":
        return size % image_bytes == 0
    return size == count * image_bytes


def main(arguments: list[str]) -> int:
    parser = Parser("pack", __doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="its subfolders count too")
    parser.add_argument("--shape", metavar="HxWxC", help="by default, that which all images have")
    parser.add_argument("--out", type=Path, metavar="FILE.raw", required=True)
    add_settings(parser, ["fit", "skip_bad"])
    parser.add_overwrite()
    flags = parser.read(arguments)
    check_outputs(files_of("FOLDER", flags.folder), [("--out", flags.out)])
    if flags.out.is_dir() or not flags.out.parent.is_dir():
        raise InputError(f"--out must name a file in a folder that exists, not {flags.out}")
    if flags.out.suffix.lower() in (".npy", ".npz", ".bin", *TABLE_SUFFIXES, *IMAGE_SUFFIXES):
        raise InputError(f"{flags.out} would not be read as raw bytes: end its name with .raw")
    shape = parse_sides(flags.shape, "HxWxC", "--shape") if flags.shape else None
    given = checked({"fit": flags.fit, "skip_bad": flags.skip_bad})
    read_options = ReadOptions(shape=shape, **given)
    with write_whole(flags.out) as file:
        count, *sides = write_raw(flags.folder, read_options, file)
        # Only now is an image's size known. A refusal still leaves the old file as it was.
        is_packed = partial(_is_packed, image_bytes=math.prod(sides), count=count)
        check_replaceable("--out", [flags.out], is_packed, flags.overwrite)
    result = {"images": count, "shape": "x".join(map(str, sides)), "out": str(flags.out)}
    print_result(result, flags.print_json)
    return 0
