"""No command replaces one of its inputs, or a user's file inside its output folder."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import mptrain
from mptrain.net.model import write_model
from mptrain.runs.ownership import FILES, PREVIEWS
from tests.data.making import pixels, save_image, write
from tests.processes import ROOT
from tests.tasks.restore.test_photos import untrained

TRAIN = "train --data x.npy --net conv:3:1 --epochs 1"
STORED = ROOT / "tests/stored/run-1"


def all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refuses(command):
    """Checks that a command is refused with those words, and changes no file."""
    np.save("x.npy", pixels(8, 4, 4, 3))
    Path("run").mkdir()

    def check(line, *words):
        before = all_files()
        command.refuses(line, words[0])
        assert all(word in command.log for word in words) and all_files() == before

    return check


@pytest.mark.parametrize("mode", ["", "--resume", "--overwrite"])
@pytest.mark.parametrize("name", [*FILES, *PREVIEWS])
def test_a_users_file_in_the_run_folder(name, mode, refuses):
    own = {"config.toml": "format = 1\nlr = 0.1\n", "result.json": '{"format": 1}'}
    write(Path("run", name), own.get(name, "block,samples\n1,2\n"))
    refuses(f"{TRAIN} --out run {mode}", "--out", name, "did not write")


def test_an_edited_copy_of_a_runs_config_is_the_users(refuses):
    write(Path("run/config.toml"), "# To try next.\n" + (STORED / "config.toml").read_text())
    refuses(f"{TRAIN} --out run --overwrite", "config.toml", "did not write")


def test_a_users_picture_among_a_runs_files(command, refuses):
    command.run(f"{TRAIN} --out run")
    command.run(f"{TRAIN} --out run --overwrite")
    picture = save_image(Path("run/preview.png"), pixels(5, 5, 3)).read_bytes()
    refuses(f"{TRAIN} --out run --overwrite", "preview.png")
    np.savez("classes.npz", x=pixels(8, 4), y=np.arange(8) % 2)
    command.run("train --data classes.npz --net dense:2 --epochs 1 --out run --overwrite")
    assert Path("run/preview.png").read_bytes() == picture
    assert not Path("run/preview.0.tga").exists()


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize(
    "flag", ["--data", "--labels", "--targets", "--val", "--test", "--init-from", "--backbone", ""]
)
def test_an_input_that_is_a_file_of_the_run(flag, link, refuses):
    shutil.copytree(STORED, "run", dirs_exist_ok=True)
    link("run/best.safetensors" if flag else "run/config.toml", "input")
    refuses(f"{TRAIN} --out run --overwrite {flag} input", "--out", flag or "CONFIG.toml")


def test_a_preview_as_an_input(command, refuses):
    command.run(f"{TRAIN} --out run")
    refuses("train --data run --out run --overwrite", "--out", "--data")
    os.symlink("run", "link")
    with pytest.raises(mptrain.InputError, match=r"--out .* --init-from"):
        mptrain.train(data=np.load("x.npy"), init_from="link", out="run", overwrite=True)
    command.run("train run/config.toml --out run --overwrite")
    command.run("train run/config.toml --out run --resume --epochs 2")
    write(Path("run/config.toml"), "# My notes.\n" + Path("run/config.toml").read_text())
    refuses("train run/config.toml --out run --resume", "--out", "CONFIG.toml")


@pytest.mark.slow
@pytest.mark.parametrize("lost", range(len(FILES)))
@pytest.mark.parametrize("mode", ["--resume", "--overwrite"])
def test_a_stored_run_is_ours_however_much_of_it_was_written(mode, lost, command):
    shutil.copytree(STORED, "run")
    for name in FILES[:lost]:
        Path("run", name).unlink()
    command.run(f"train {STORED}/config.toml --data run/data.npz --out run {mode}")
    assert command.json("info run")["resumable"]
    Path("run/last.safetensors").unlink()
    assert not command.json("info run")["resumable"]


def test_pack_plot_export_and_demo(command, refuses):
    shutil.copytree(STORED, "run", dirs_exist_ok=True)
    save_image(Path("photos/a/1.png"), pixels(4, 4, 3))
    os.link("photos/a/1.png", "link.raw")
    refuses("pack photos --out link.raw", "--out", "FOLDER")
    refuses("plot run --kind mistakes --data photos --out photos/a/1.png", "--out", "--data")
    os.symlink("run/metrics.csv", "curves.png")
    refuses("plot run", "--out", "would write")
    os.symlink("run/best.safetensors", "model.onnx")
    refuses("export run --out model.onnx", "--out", "would write")
    shutil.copy("x.npy", "photos/drawings.npy")
    refuses("demo --out photos", "drawings.npy", "did not write")


def test_predicted_images(command, refuses):
    write_model("model", untrained("conv:3:1", (4, 4)))
    save_image(Path("photos/a.jpg"), pixels(6, 5, 3))
    save_image(Path("photos/b.png"), pixels(6, 5, 3))
    save_image(Path("made/other.png"), pixels(2, 2, 3))
    for data in ("photos", "photos", "'photos/*.jpg'", "x.npy", "x.npy"):
        command.run(f"predict model --data {data} --out made")
    for data, name in (("photos", "b.png"), ("x.npy", "000007.png")):
        save_image(Path("made", name), pixels(2, 2, 3))
        refuses(f"predict model --data {data} --out made", "--out", name, "did not write")
    Path("again").mkdir()
    os.symlink("../made/a.png", "again/a.png")
    refuses("predict model --data again --out made", "--out", "--data")
    refuses("predict model --data 'photos/*.jpg' --out photos", "--out", "--data")


def test_maps(command, refuses):
    flag = "--error-maps"
    command.run(f"{TRAIN} --out run")
    save_image(Path("photos/preview.jpg"), pixels(4, 4, 3))
    save_image(Path("mine/preview.png"), pixels(4, 4, 3))
    predict = f"predict run --data photos {flag}"
    refuses(f"{predict} run", flag, "would write")
    refuses(f"{predict} photos/maps", flag, "--data")
    refuses(f"{predict} mine", flag, "did not write")
    refuses(f"{predict} made --out made", flag, "--out")


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("explain run --data input --out out.csv", "--data"),
        ("explain run --data x.npy --reasons --background input --out out.csv", "--background"),
        ("explain input --data x.npy --out out.csv", "MODEL"),
        ("plot run --kind confusion --data x.npy --labels input --out out.png", "--labels"),
        ("plot run --kind mistakes --data x.npy --targets input --out out.png", "--targets"),
        ("export input --raw-columns --out out.onnx", "MODEL"),
    ],
)
def test_an_output_that_is_a_link_to_an_input(line, flag, refuses):
    os.link(write(Path("input"), "a,b\n1,2\n"), line.split()[-1])
    refuses(line, "--out would write", flag)
