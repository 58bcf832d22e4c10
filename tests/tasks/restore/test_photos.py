from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mptrain
from mptrain.api.settings import graph_of
from mptrain.data.preprocessing import Preprocessing
from mptrain.net.model import Model, write_model
from mptrain.net.resizing import geometry_of
from mptrain.settings.settings import Settings
from mptrain.tasks.restore import tiles
from tests.data.making import pixels, save_image, smooth


def untrained(net, size, scale=1):
    shapes = {"x": (*size, 3), "y": (int(size[0] * scale), int(size[1] * scale), 3)}
    graph = graph_of(Settings(net=net), record := Preprocessing(task="regress", shapes=shapes))
    return Model(graph, record, graph.initial_tensors(0))


def load_image(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.mark.parametrize(
    ("net", "scale"),
    [
        ("conv:4:3 relu conv:4:5 batchnorm conv:3:3 add:inputs=input,conv3", 1),
        ("conv:4:4:2 relu conv:4:4:2 relu deconv:4:4:2 deconv:3:3:2", 1),
        (
            "conv:4:3 maxpool:3:2:ceil=true lrn:4:mode=within:alpha=9 avgpool:3 resize:12 conv:3:1",
            1,
        ),
        ("conv:4:3 deconv:4:5:2:pad=0 deconv:3:3:3:pad=2", 6),
        ("conv:3:7:2 dropout", 0.5),
    ],
)
def test_tiles_give_what_one_pass_over_the_photo_gives(net, scale, tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "MIN_SIDE", 24)
    photo = pixels(1, 180, 228, 3)
    # The same weights, in a network that was made for this very size.
    write_model(tmp_path / "whole", untrained(net.replace(":12", ":180:228"), (180, 228), scale))
    write_model(tmp_path / "small", untrained(net, (12, 12), scale))
    expected = mptrain.load(tmp_path / "whole").predict(photo)
    model = mptrain.load(tmp_path / "small")
    np.testing.assert_allclose(model.predict(photo), expected, atol=2e-6)
    for height, width in ((1, 2), (5, 131)):
        shape = model.predict(photo[:, :height, :width]).shape
        assert shape == (1, np.ceil(height * scale), np.ceil(width * scale), 3)


def test_tiles_agree_with_pytorch(tmp_path):
    model = untrained("conv:5:3 relu conv:3:5", (8, 8))
    photo = pixels(1, 300, 131, 3)
    write_model(tmp_path / "model", model)
    layers = {"conv1": torch.nn.Conv2d(3, 5, 3, padding=1), "conv2": torch.nn.Conv2d(5, 3, 5, 1, 2)}
    torch.nn.ModuleDict(layers).load_state_dict(
        {k: torch.tensor(v) for k, v in model.tensors.items()}
    )
    expected = layers["conv2"](
        layers["conv1"](torch.tensor(photo).permute(0, 3, 1, 2) / 255).relu()
    )
    found = mptrain.load(tmp_path / "model", workers=2).predict(photo)
    np.testing.assert_allclose(found, expected.permute(0, 2, 3, 1).detach(), atol=1e-5)


@pytest.mark.parametrize(
    "net", ["dense:192", "local:3:3", "conv:3:3:pad=0 resize:8", "conv:3:3 avgpool resize:8"]
)
def test_some_networks_are_tied_to_their_size(net):
    assert geometry_of(untrained(net, (8, 8)).graph) is None


@pytest.fixture
def photos(command):
    for seed, (name, size) in enumerate({"a": (150, 170), "sub/b": (141, 163)}.items()):
        save_image(Path(f"photos/{name}.png"), smooth(*size, seed))


@pytest.mark.slow
def test_a_denoiser_cleans_photos_at_their_own_size(command, photos):
    command.run("train --preset denoiser --data photos --batch-size 4 --epochs 25 --out run")
    assert "patches of 32x32x3" in command.log and Path("run/preview.png").exists()
    assert "denoise: " in command.log
    assert command.run("info run").split()[:2] == ["task", "denoise"]
    assert command.json("info run")["task"] == "regress"
    clean = smooth(75, 201, seed=5)
    noise = np.random.default_rng(0).normal(0, 25.5, clean.shape)
    noisy = (clean + noise).clip(0, 255).round().astype(np.uint8)
    for name, image in {
        "clean/c.png": clean,
        "noisy/c.png": noisy,
        "noisy/c.bmp": noisy[:9],
    }.items():
        save_image(Path(name), image)
    assert command.json("predict run --data noisy --out made")["samples"] == 2
    assert load_image("made/c.png").shape == (9, 201, 3)
    made = load_image("made/c_.png")
    command.run("predict run --data noisy/c.png --out one.tiff")
    np.testing.assert_array_equal(load_image("one.tiff"), made)

    def psnr(image):
        return 10 * np.log10(255**2 / np.mean((image - 1.0 * clean) ** 2))

    report = command.json("eval run --data noisy/c.png --targets clean")
    assert (report["psnr"], report["input_psnr"]) == pytest.approx(
        (psnr(made), psnr(noisy)), abs=0.1
    )
    assert psnr(made) > psnr(noisy) + 4
    assert command.json("eval run --data clean")["psnr"] == pytest.approx(psnr(made), abs=0.3)
    for flags, cause in [
        ("", "give --out FOLDER"),
        ("--out made.npy", "differ in size"),
        ("--out made.png", "can hold one new image"),
        ("--out noisy/made", "among the input images"),
    ]:
        command.refuses(f"predict run --data noisy {flags}", cause)
    command.refuses("predict run --data noisy/c.png --out noisy", "among the input images")
    assert not Path("made.npy").exists()


@pytest.mark.parametrize("net", ["", "--net 'conv:8:3 relu conv:3:3'"])
def test_an_upscaler_enlarges(net, command, photos):
    command.run(
        f"train --data photos --degrade downscale:2 --patch 16x16 {net} --epochs 12 --out run"
    )
    command.run("predict run --data photos --out made")
    assert load_image("made/sub/b.png").shape == (282, 326, 3)
    assert command.json("eval run --data photos")["psnr"] > 15


def test_targets_of_other_channels(command, photos):
    for name in ("a.png", "sub/b.png"):
        save_image(Path("masks", name), 255 - load_image(f"photos/{name}")[:, :, 1:2])
    train = "train --data photos --targets masks --patch 8x8 --net conv:1:1 --lr 0.05 --out run"
    command.refuses(f"{train} --val photos", "--val needs --val-targets")
    result = command.json(f"{train} --test photos --test-targets masks --split random")
    command.run("predict run --data photos --out made")
    assert result["test_error"] < 0.01
    assert abs(load_image("made/a.png") - 1.0 * load_image("masks/a.png")).max() < 8
    command.refuses("eval run --data photos", "has no targets")


@pytest.mark.parametrize("net", ["conv:8:4:2 relu deconv:3:4:2", "dense:24 dense:192"])
def test_error_maps_show_where_a_defect_is(net, command, photos):
    command.run(
        f"train --data photos --patch 8x8 --task autoencode --net '{net}' --lr .01 --out run"
    )
    good = smooth(70, 90, seed=7)
    bad = good.copy()
    bad[40:46, 20:26] = pixels(6, 6, 3) // 128 * 255
    save_image(Path("new/bad.png"), bad)
    save_image(Path("new/good.png"), good)
    rows = command.rows("predict run --data new --error-maps maps --out made")
    errors = np.array([[row["error"], row["peak_error"]] for row in rows], float)
    assert [row["file"] for row in rows] == ["bad.png", "good.png"]
    assert (errors[0] > errors[1]).all() and errors[0, 1] > 1.5 * errors[1, 1]
    place = load_image("maps/bad.png")
    assert place.shape == (70, 90) and place[40:46, 20:26].max() == round(255 * errors[0, 1])
    distance = np.sqrt(np.mean((load_image("made/good.png") / 255 - good / 255) ** 2))
    assert errors[1, 0] == pytest.approx(distance, rel=0.05)
    levels = command.json("eval run --data new")["percentiles"]
    assert list(levels["100"].values()) == pytest.approx(errors[0])
    assert list(levels["50"].values()) == pytest.approx(errors.mean(0))


def test_an_autoencoder_of_resized_images_resizes_unless_told(command, photos):
    line = "train --data photos --task autoencode --shape 16x16x3 --test photos --loss-border 2"
    result = command.json(f"{line} --split random --epochs 1 --out run")
    assert command.json("eval run --data photos")["error"] == pytest.approx(result["test_error"])
    command.run("predict run --data photos --out small.npy")
    command.run("predict run --data photos --out large --full-size")
    assert np.load("small.npy").shape == (2, 16, 16, 3)
    assert load_image("large/a.png").shape == (150, 170, 3)
