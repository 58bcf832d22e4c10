"""`pack`, `eval` and `predict` on images, with PyTorch for the truth."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from mptrain.data import prefetcher
from mptrain.inference import scoring
from tests.data.making import idx_bytes, pixels, save_image, write

NET = "--net 'conv:4:3 relu dense:3' --epochs 2"
LABELS = np.arange(30) // 10
IMAGES = (pixels(30, 8, 8, 3) // 2 + 30 * np.eye(3)[LABELS][:, None, None]).astype(np.uint8)


@pytest.fixture
def folder(command):
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        save_image(Path(f"images/{'abc'[label]}/{number:02}.png"), image)


def in_pytorch(window=lambda images: images):
    """The first layer's values and the probabilities of the model in `run`."""
    tensors = safetensors.torch.load_file("run/best.safetensors")
    images = torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255
    images = (images - tensors.get("input.mean", 0)) / tensors.get("input.deviation", 1)
    first = F.conv2d(window(images), tensors["conv1.weight"], tensors["conv1.bias"], padding=1)
    logits = F.linear(first.relu().flatten(1), tensors["dense1.weight"], tensors["dense1.bias"])
    return first.permute(0, 2, 3, 1).numpy(), logits.softmax(1).numpy()


def test_every_format_gives_the_same_weights_streamed_or_not(command, folder, monkeypatch):
    monkeypatch.setattr(prefetcher, "WORKING_SET_BYTES", 2000)
    packed = command.json("pack images --out all.raw")
    assert packed == {"images": 30, "shape": "8x8x3", "out": "all.raw"}
    assert Path("all.raw").read_bytes() == IMAGES.tobytes()
    np.savez("all.npz", x=IMAGES, y=LABELS + 1)
    np.save("y.npy", LABELS)
    write(Path("images.idx.gz"), idx_bytes(IMAGES, packed=True))
    found = []
    for data in (
        "images",
        "all.npz",
        "images.idx.gz --labels y.npy",
        "all.raw --shape 8x8x3 --labels y.npy --stream",
    ):
        command.run(f"train --data {data} {NET} --batch-size 4 --out run --overwrite")
        found.append(safetensors.torch.load_file("run/best.safetensors")["conv1.weight"])
    assert "streamed" in command.log and "3 classes: 0 (10), 1 (10), 2 (10)" in command.log
    assert all(torch.equal(weights, found[0]) for weights in found)


def test_pack_resizes_and_leaves_no_file_when_it_fails(command, folder):
    write(Path("images/c/broken.png"), "no image")
    command.refuses("pack images --shape 4x6x1 --out all.raw", "broken.png")
    command.refuses("pack absent --out all.raw", "cannot read absent")
    command.refuses("pack images --shape 4 --out all.raw", "takes HxWxC")
    assert [path.name for path in Path().iterdir()] == ["images"]
    command.run("pack images --shape 4x6x1 --out all.raw --skip-bad")
    assert Path("all.raw").stat().st_size == 30 * 24 and "skipped 1" in command.log


@pytest.mark.parametrize("normalize", ["none", "mean", "standard"])
def test_predict_and_eval(normalize, command, folder, monkeypatch):
    monkeypatch.setattr(scoring, "OUTPUT_VALUES", 3 * 7)  # Several parts.
    result = command.json(
        f"train --data images --test images --split random {NET} --normalize {normalize} --out run"
    )
    tensors = safetensors.torch.load_file("run/best.safetensors")
    if normalize != "none":
        mean = IMAGES.mean(0 if normalize == "mean" else (0, 1, 2)) / 255
        np.testing.assert_allclose(tensors["input.mean"].permute(1, 2, 0).squeeze(), mean, 1e-6)
    first, chances = in_pytorch()
    rows = command.rows("predict run --data images")
    assert [row["file"] for row in rows] == [f"{'abc'[n // 10]}/{n:02}.png" for n in range(30)]
    assert [row["prediction"] for row in rows] == ["abc"[n] for n in chances.argmax(1)]
    command.run("predict run --data images --out all.npy")
    np.testing.assert_allclose(np.load("all.npy"), chances, atol=1e-5)
    command.run("predict run --data images --layer conv1 --out first.npy")
    np.testing.assert_allclose(np.load("first.npy"), first, atol=1e-5)
    row = command.rows("predict run --data images/a/00.png --layer conv1")[0]
    assert float(row["conv1_5"]) == pytest.approx(first[0, 0, 1, 1], abs=1e-5)

    report = command.json("eval run --data images --top-k 2 --confusion")
    assert (report["error"], report["loss"]) == (result["test_error"], result["test_loss"])
    assert report["loss"] == pytest.approx(-np.log(chances[range(30), LABELS]).mean(), 1e-4)
    assert report["top_k_error"] == (chances.argmin(1) == LABELS).mean()
    table = [np.bincount(row, minlength=3).tolist() for row in chances.argmax(1).reshape(3, 10)]
    assert (report["classes"], report["confusion"]) == (list("abc"), table)
    last = command.run("eval run --data images --confusion").splitlines()[-1]
    assert last.split() == ["c", *map(str, table[2])]


def test_several_crops_are_averaged(command, folder):
    line = f"train --data images --test images --split random {NET} --augment crop:6,flip"
    result = command.json(f"{line} --test-crops 10 --out run")
    corners = [(1, 1), (0, 0), (0, 2), (2, 0), (2, 2)]
    plain, mirrored = (
        [
            in_pytorch(lambda x, t=t, s=s, axes=axes: x[..., t : t + 6, s : s + 6].flip(axes))[1]
            for t, s in corners
        ]
        for axes in ([], [3])
    )
    for crops, eval_crops in {1: plain[:1], 2: [plain[0], mirrored[0]], 5: plain}.items():
        command.run(f"predict run --data images --crops {crops} --out found.npy")
        np.testing.assert_allclose(np.load("found.npy"), np.mean(eval_crops, 0), atol=1e-5)
    loss = -np.log(np.mean(plain + mirrored, 0)[range(30), LABELS]).mean()
    assert command.json("eval run --data images --crops 10")["loss"] == result["test_loss"]
    assert result["test_loss"] == pytest.approx(loss, 1e-4)


def test_a_classifier_of_patches_gives_a_row_for_each_photo(command):
    for name, shade in (("dark", 0), ("light", 128)):
        save_image(Path(f"photos/{name}/a.png"), pixels(40, 30 + shade, 3) // 2 + shade)
    command.run("train --data photos --patch 8x8 --epochs 20 --out run")
    rows = command.rows("predict run --data photos")
    found = {row["file"]: row["prediction"] for row in rows}
    assert len(rows) == 2 and found == {"dark/a.png": "dark", "light/a.png": "light"}


def test_refusals(command, folder):
    command.run(f"train --data images {NET} --out run")
    assert "val_split" not in tomllib.loads(Path("run/config.toml").read_text())
    np.save("wide.npy", pixels(2, 8, 9, 3))
    write(Path("t.csv"), "a,b\n1,2\n")
    for line, cause in [
        ("eval run --data images --crops 5", "--augment crop"),
        ("eval run --data images --crops 3", "1, 2, 5 or 10"),
        ("eval run --data images --top-k 4", "from 1 to the model's 3"),
        ("eval run --data images --shape 9x9x3", "the model takes 8x8x3"),
        ("eval run --data images --targets images", "image to image"),
        ("eval run --data wide.npy", "has no targets"),
        ("eval t.csv --data images", "not a model"),
        ("predict run --data wide.npy", "8x9x3, but the model's are 8x8x3"),
        ("predict run --data t.csv", "not trained on one"),
        ("predict run --data images --layer conv2", "only: input, conv1, relu1"),
        ("predict run --data images --threshold 0.5", "needs --positive"),
        ("predict run --data images --full-size", "--full-size"),
        ("predict run --data images --id name", "not a table"),
        ("predict run --data images --out absent/a.csv", "a folder that exists"),
        ("train --data images --augment crop:9 --out other", "too large"),
        ("train --data images --augment rotate --out other", "crop:SIZE"),
        ("train --data images --degrade blur:2 --out other", "noise:DEVIATION"),
        ("train --data wide.npy --patch 4x4 --out other", "--patch takes a folder"),
    ]:
        command.refuses(line, cause)
