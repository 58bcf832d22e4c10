import numpy as np
import pytest
from PIL import ExifTags, Image

from mptrain.data.arrays.access import take
from mptrain.data.images.decode import ImageReader
from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from tests.data.making import pixels, save_image, whole, write

PHOTO = pixels(6, 4, 3)


def test_photos_are_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save_image(tmp_path / "a.png", PHOTO)
    save_image(tmp_path / "b.png", np.rot90(PHOTO), exif=exif)
    np.testing.assert_array_equal(whole(load_dataset(tmp_path, ReadOptions())), [PHOTO, PHOTO])


def test_every_mode_and_depth_gives_one_layout(tmp_path):
    grey = pixels(6, 4)
    image = Image.fromarray(grey)
    for mode in ("L", "P", "LA", "RGB", "RGBA", "CMYK"):
        image.convert(mode).save(tmp_path / f"{mode}.tiff")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(grey.astype(np.float32) / 255).save(tmp_path / "floats.tiff")
    image.convert("RGB").save(tmp_path / "old.tga")
    Image.new("RGBA", (4, 6)).save(tmp_path / "z clear.png")
    *found, clear = whole(load_dataset(tmp_path, ReadOptions()))
    np.testing.assert_array_equal(found, np.broadcast_to(grey[..., None], (9, 6, 4, 3)))
    assert (clear == 255).all()


def test_classes_come_from_subfolders_without_the_clutter(tmp_path):
    for name in ("dog/B.JPG", "dog/more/a.png", "cat/a.PNG", ".ipynb_checkpoints/a.png"):
        save_image(tmp_path / name, PHOTO)
    for name in (".DS_Store", "cat/._a.png", "__MACOSX/cat/a.png", "cat/Thumbs.db", "notes.txt"):
        write(tmp_path / name, "clutter")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    data = load_dataset(tmp_path, ReadOptions())
    assert data.files == ["cat/a.PNG", "dog/B.JPG", "dog/more/a.png"]
    assert (data.preprocessing.labels, data.class_sizes().tolist()) == (
        {"y": ("cat", "dog")},
        [1, 2],
    )
    save_image(tmp_path / "loose.png", PHOTO)
    with pytest.raises(InputError, match=r"loose\.png is in no class's subfolder"):
        load_dataset(tmp_path, ReadOptions())


def test_a_test_folder_is_matched_by_class_name(tmp_path):
    for name in ("train/a", "train/b", "train/c", "fewer/c", "more/a", "more/new"):
        save_image(tmp_path / name / "1.png", PHOTO)
    record = load_dataset(tmp_path / "train", ReadOptions()).preprocessing
    assert whole(load_like(tmp_path / "fewer", record, ReadOptions()), "y").tolist() == [2]
    with pytest.raises(InputError, match="the class 'new'"):
        load_like(tmp_path / "more", record, ReadOptions())


@pytest.mark.parametrize("options", [{}, {"shape": (8, 8, 3)}, {"patch": (40, 40)}])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_truncated_image_is_named_or_skipped_on_request(options, suffix, tmp_path, caplog):
    for name in ("a/1", "b/1", "b/2"):
        path = save_image(tmp_path / f"{name}.{suffix}", pixels(40, 40, 3))
    write(path, path.read_bytes()[:-500])
    with pytest.raises(InputError, match=f"b/2.{suffix}.*--skip-bad"):
        load_dataset(tmp_path, ReadOptions(**options))
    data = load_dataset(tmp_path, ReadOptions(skip_bad=True, **options))
    assert whole(data, "y").tolist() == [0, 1] and "skipped 1 unreadable of 3" in caplog.text


def test_sizes_must_agree_unless_a_shape_is_given(tmp_path):
    wide = np.zeros((8, 40, 3), np.uint8)
    wide[:, 10:30] = 200
    save_image(tmp_path / "a.png", wide)
    save_image(tmp_path / "b.png", PHOTO)
    with pytest.raises(InputError, match=r"a\.png is 8x40, b\.png is 6x4.*--shape"):
        load_dataset(tmp_path, ReadOptions())
    cropped, stretched = (
        whole(load_dataset(tmp_path, ReadOptions(shape=(8, 8, 1), fit=fit)))[0]
        for fit in ("crop", "stretch")
    )
    assert (cropped == 200).all() and not stretched[:, 0].any()


def test_decoded_images_are_kept_until_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("MPTRAIN_CACHE", str(tmp_path / "cache"))
    decoded = []
    read = ImageReader.read
    monkeypatch.setattr(ImageReader, "read", lambda *a, **k: decoded.append(a) or read(*a, **k))
    for seed in (0, 0, 1):
        if seed or not decoded:
            save_image(tmp_path / "in/a.bmp", pixels(512, 512, 3, seed=seed))
        found = whole(load_dataset(tmp_path / "in", ReadOptions()))
        np.testing.assert_array_equal(found[0], pixels(512, 512, 3, seed=seed))
    assert len(decoded) == 2 and len(list(tmp_path.glob("cache/data/*/*"))) == 3


def test_patches_are_drawn_anew_and_reach_every_place(tmp_path):
    places = np.stack([*np.indices((9, 7)), np.zeros((9, 7))], 2).astype(np.uint8)
    save_image(tmp_path / "a.png", places)
    data = load_dataset(tmp_path, ReadOptions(patch=(4, 3)))
    patches = take(data.arrays["x"], np.arange(200 * len(data)))
    corners = patches[:, 0, 0, :2].tolist()
    assert len(data) == 5 and len(set(map(tuple, corners))) == 6 * 5
    for patch, (top, left) in zip(patches, corners, strict=True):
        assert (patch == places[top : top + 4, left : left + 3]).all()
    with pytest.raises(InputError, match="smaller than --patch 10x3"):
        load_dataset(tmp_path, ReadOptions(patch=(10, 3)))


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("patch", [None, (5, 4)])
def test_targets_are_paired_by_name(scale, patch, tmp_path):
    for seed, name in enumerate(("b", "a", "deep/c")):
        photo = pixels(12, 9, 3, seed=seed)
        save_image(tmp_path / f"in/{name}.png", photo)
        large = photo[:, :, :1].repeat(scale, 0).repeat(scale, 1)
        save_image(tmp_path / f"out/{name.upper()}.bmp", large)
    save_image(tmp_path / "out/0 spare.png", PHOTO)
    read_options = ReadOptions(target_kind="numbers", targets=str(tmp_path / "out"), patch=patch)
    data = load_dataset(tmp_path / "in", read_options)
    x, y = (take(data.arrays[name], np.arange(3 * len(data))) for name in "xy")
    np.testing.assert_array_equal(y, x[..., :1].repeat(scale, 1).repeat(scale, 2))


def test_targets_that_do_not_pair(tmp_path, caplog):
    def load(**options):
        read_options = ReadOptions(target_kind="numbers", targets=str(tmp_path / "out"), **options)
        return load_dataset(tmp_path / "in", read_options)

    for name in ("in/a", "in/b", "out/b"):
        save_image(tmp_path / f"{name}.png", PHOTO)
    with pytest.raises(InputError, match=r"no targets named like a\.png"):
        load()
    path = save_image(tmp_path / "out/a.png", pixels(7, 4, 3))
    with pytest.raises(InputError, match=r"a\.png is 6x4 and its target 7x4"):
        load()
    write(path, path.read_bytes()[:70])
    assert load(skip_bad=True).files == ["b.png"] and "skipped 1" in caplog.text
