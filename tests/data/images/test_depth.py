"""Images of every depth and range, and the formats' odd corners."""

import struct
import zlib

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import ExifTags, Image

from mptrain.data.images import depth
from mptrain.data.images.output import is_own_image, write_image
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import FULL_RANGES, ReadOptions
from mptrain.errors import InputError
from tests.data.making import pixels, save_image, whole, write

RAMP = np.arange(256).reshape(16, 16)


def read(folder, **options):
    return whole(load_dataset(folder, ReadOptions(**options))).astype(int)


def tiff_bytes(values, bits=None, content=None):
    """An uncompressed TIFF, written from the specification, since Pillow lacks these kinds."""
    height, width, channels = np.atleast_3d(values).shape
    content = content or values.astype(values.dtype.newbyteorder("<")).tobytes()
    tags = {
        256: width,
        257: height,
        258: bits or 8 * values.itemsize,
        259: 1,
        262: 2 if channels == 3 else 1,
        273: 8,
        277: channels,
        278: height,
        279: len(content),
        339: {"u": 1, "i": 2, "f": 3}[values.dtype.kind],
    }
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = b"II" + struct.pack("<HI", 42, 8 + len(content))
    return header + content + struct.pack("<H", len(tags)) + entries + bytes(4)


def colour_png_bytes(values):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("f4", 0, 1),
        ("f4", 0, 255),
        ("f4", -1, 1),
        ("f4", 0, 0.001),
        ("f4", 290, 310),
        ("u2", 0, 255),
        ("u2", 0, 1023),
        ("u2", 0, 4095),
        ("u2", 0, 65535),
        ("u2", 30000, 30510),
        ("i1", -128, 127),
        ("i2", -1024, 3071),
        ("i4", 0, 2_000_000),
        ("i4", -(2**31), 2**31 - 1),
        ("u4", 0, 2**32 - 1),
    ],
)
def test_any_range_keeps_its_contrast(dtype, black, white, tmp_path):
    values = (black + RAMP / 255 * (white - black)).astype(dtype)
    write(tmp_path / "a.tif", tiff_bytes(values))
    assert abs(read(tmp_path)[0, :, :, 0] - RAMP).max() <= 1


def test_packed_12_bits(tmp_path):
    bits = "".join(f"{value:012b}" for value in (RAMP * 4095 // 255).flat)
    content = int(bits, 2).to_bytes(len(bits) // 8)
    write(tmp_path / "a.tif", tiff_bytes(RAMP.astype("u2"), 12, content))
    np.testing.assert_array_equal(read(tmp_path)[0, :, :, 0], RAMP)


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize(("name", "encode"), [("a.png", colour_png_bytes), ("a.tif", tiff_bytes)])
def test_deep_colours(name, encode, white, tmp_path):
    colours = np.dstack([RAMP, RAMP.T, 255 - RAMP])
    write(tmp_path / name, encode((colours * white // 255).astype("u2")))
    np.testing.assert_array_equal(read(tmp_path)[0], colours)


def test_one_range_serves_all_images_and_later_data(tmp_path, caplog):
    save_image(tmp_path / "in/bright.png", (RAMP * 16).astype("u2"))
    dark = save_image(tmp_path / "in/dark.png", (RAMP * 4).astype("u2"))
    data = load_dataset(tmp_path / "in", ReadOptions())
    assert whole(data).max((1, 2, 3)).tolist() == [254, 64]
    assert "0 as black, 4095 as white" in caplog.text
    assert whole(load_like(dark, data.preprocessing, ReadOptions())).max() == 64
    beyond = save_image(tmp_path / "beyond.png", (RAMP * 200).astype("u2"))
    load_like(beyond, data.preprocessing, ReadOptions())
    assert "1 has values outside the range 0 to 4095" in caplog.text
    # A model that stored no range was trained on the full one.
    earlier = replace(data.preprocessing, pixel_ranges=FULL_RANGES)
    assert whole(load_like(dark, earlier, ReadOptions())).max() == 4
    assert "1 has little contrast" in caplog.text


def test_hot_and_missing_pixels_do_not_flatten_the_rest(tmp_path, caplog):
    values = np.tile(RAMP, (4, 4)).astype("f4")
    values[0, :3] = 60000, np.nan, -9999
    save_image(tmp_path / "a.tif", values)
    np.testing.assert_array_equal(read(tmp_path)[0, 16:32, :16, 0], RAMP)
    assert "are clipped" in caplog.text and "NaN" in caplog.text


def test_bytes_of_little_range_are_kept_where_images_are_made(tmp_path):
    save_image(tmp_path / "a.png", (RAMP % 3).astype("u1"))
    assert read(tmp_path).max() == 2


def test_the_cache_repeats_notices_and_knows_the_range(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MPTRAIN_CACHE", str(tmp_path / "cache"))
    save_image(tmp_path / "in/a.tif", np.tile(RAMP, (32, 32)).astype("f4"))
    records = [load_dataset(tmp_path / "in", ReadOptions()).preprocessing for _ in range(2)]
    assert records[0] == records[1] and caplog.text.count("255 as white") == 2
    wider = replace(records[0], pixel_ranges={"x.float": (0, 510)})
    assert whole(load_like(tmp_path / "in", wider, ReadOptions())).max() == 128


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["grey", "colour", "deep", "packed"])
def test_a_tiff_is_turned_once(kind, orientation, tmp_path):
    upright = pixels(8, 4, 3 if kind == "colour" else 1)
    mirrored = upright[:, ::-1]
    stored = {
        1: upright,
        2: mirrored,
        3: np.rot90(upright, 2),
        4: upright[::-1],
        5: upright.swapaxes(0, 1),
        6: np.rot90(upright),
        7: np.rot90(upright, 2).swapaxes(0, 1),
        8: np.rot90(upright, -1),
    }[orientation]
    save_image(
        tmp_path / "a.tif",
        stored * np.uint16(257) if kind == "deep" else stored,
        tiffinfo={ExifTags.Base.Orientation: orientation},
        compression="tiff_lzw" if kind == "packed" else None,
    )
    np.testing.assert_array_equal(read(tmp_path)[0], upright)


@pytest.mark.parametrize(("alpha_bits", "expected"), [(0, [30, 20, 10]), (8, [255, 255, 255])])
def test_a_tga_has_alpha_only_if_it_says_so(alpha_bits, expected, tmp_path):
    header = struct.pack("<3B5x4H2B", 0, 0, 2, 0, 0, 4, 4, 32, alpha_bits)
    write(tmp_path / "a.tga", header + bytes([10, 20, 30, 0]) * 16)
    assert (read(tmp_path) == expected).all()


def test_postscript_never_reaches_a_decoder(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(InputError, match=r"a\.jpg: it is of no known format"):
        read(tmp_path)


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16"])
def test_strips_change_no_pixel(mode, tmp_path, monkeypatch):
    image = Image.fromarray(pixels(21, 9, 4))
    image = Image.fromarray(pixels(21, 9) * np.uint16(9)) if mode == "I;16" else image.convert(mode)
    image.save(tmp_path / "a.png")
    expected = read(tmp_path, shape=(21, 9, 3))
    monkeypatch.setattr(depth, "STRIP_VALUES", 40)
    np.testing.assert_array_equal(read(tmp_path, shape=(21, 9, 3)), expected)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("name", ["a.png", "a.tga"])
def test_written_images_read_back_and_are_known_as_ours(name, channels, tmp_path):
    values = pixels(11, 7, channels)
    write_image(tmp_path / name, [values[:4], values[4:]], len(values))
    with Image.open(tmp_path / name) as image:
        np.testing.assert_array_equal(np.atleast_3d(image), values)
    assert is_own_image(tmp_path / name)
    assert not is_own_image(save_image(tmp_path / "other.png", values))
    assert is_own_image(save_image(tmp_path / "unmarked.png", values, compress_level=1))
