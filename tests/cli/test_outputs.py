"""Commands replace their own earlier outputs, other files with --overwrite, and inputs never."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import mptrain
from mptrain.net.model import write_model
from mptrain.runtime.files import write_whole
from tests.data.making import pixels, save_image
from tests.tasks.restore.test_photos import untrained

NUMBER = "predict number --data new.csv"
COMMANDS = {
    "out.csv": [
        NUMBER,
        f"{NUMBER} --interval 0.8",
        "predict label --data new.csv",
        "predict pair --data new.csv --interval 0.8",
        f"{NUMBER} --id id",
        f"{NUMBER} --id id --id c",
    ],
    "out.npy": [NUMBER, "predict label --data new.csv", "predict filter --data photo.png"],
    "why.csv": [
        "explain number --data new.csv",
        "explain label --data new.csv --reasons 1 --id id",
        "explain number --data new.csv --reasons --id id",
    ],
    "out.onnx": ["export number", "export label --raw-columns"],
    "out.raw": ["pack photos"],
    **{f"plot.{kind}": ["plot number", "plot number label"] for kind in ("png", "svg", "pdf")},
    **{
        f"made.{kind}": ["predict filter --data photo.png"]
        for kind in ("png", "jpg", "webp", "tif", "gif", "tga")
    },
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    values = np.random.default_rng(0).normal(size=(200, 2)).round(3)
    rows = [f"r{n},{a},{b},{a + b},{a - b},{'pq'[int(a > 0)]}\n" for n, (a, b) in enumerate(values)]
    for name, part in (("train", rows[:100]), ("val", rows[100:]), ("new", rows[:100])):
        (folder / f"{name}.csv").write_text("id,a,b,y,z,c\n" + "".join(part))
    data = {"data": folder / "train.csv", "val": folder / "val.csv", "epochs": 1, "workers": 1}
    for name, target, size in (("number", "y", 1), ("label", "c", 2), ("pair", "y,z", 2)):
        mptrain.train(**data, target=target, net=f"dense:{size}", out=folder / name)
    write_model(folder / "filter", untrained("conv:3:1", (4, 4)))
    save_image(folder / "photo.png", pixels(6, 5, 3))
    save_image(folder / "photos/a.png", pixels(6, 5, 3))
    return folder


@pytest.fixture
def refuses(made, command):
    """Checks that a command is refused with those words, and leaves its --out as it was."""
    shutil.copytree(made, ".", dirs_exist_ok=True)

    def check(line, out, words="give --overwrite"):
        before = Path(out).read_bytes()
        command.run(f"{line} --out {out}", status=2)
        assert words in command.log.splitlines()[-1] and Path(out).read_bytes() == before

    return check


@pytest.mark.parametrize("out", COMMANDS)
def test_each_kind_of_output(out, command, refuses):
    first = COMMANDS[out][0]
    Path(out).write_text("My notes, of which there is no copy.\n")
    refuses(first, out)
    command.run(f"{first} --out {out} --overwrite")
    os.chmod(out, 0o600)
    for line in COMMANDS[out]:
        command.run(f"{line} --out {out}")
    command.run(f"{line} --out {out}")
    Path(out).write_bytes(b"")
    command.run(f"{first} --out {out}")
    assert stat.S_IMODE(os.stat(out).st_mode) == 0o600


@pytest.mark.parametrize(
    "text",
    [
        "id,age,prediction\nr1,31,0.5\n",
        "customer,prediction\nr1,0.5\n",
        "id,prediction,checked\nr1,0.5,yes\n",
        "id,prediction\nr1,rain\n",
        "id,prediction\nr1,1\n",
        "id,prediction\nr1,0.12345678901234568\n",
        "prediction\r\n0.5\r\n",
        "prediction\n0.5\nThe last one is wrong, I think\n",
        "x_0,x_1\n5.1,3.5\n",
        "column,importance,spread\na,0.5,0.25\n",
    ],
)
def test_a_users_table_that_looks_like_predictions(text, refuses):
    Path("mine.csv").write_bytes(text.encode())
    refuses(f"{NUMBER} --id id", "mine.csv")


def test_arrays(command, refuses):
    for mine in (np.ones((9, 1)), np.ones((9, 1), np.float32), np.ones(9, np.float32)):
        np.save("mine.npy", mine)
        refuses(NUMBER, "mine.npy")
    command.run(f"{NUMBER} --out stored.npy")
    expected = [float(row["prediction"]) for row in command.rows(NUMBER)]
    assert np.load("stored.npy", mmap_mode="r")[:, 0] == pytest.approx(expected)


def test_pictures(command, refuses):
    for name in ("mine.png", "mine.svg", "mine.pdf"):
        Figure().savefig(name, dpi=120)
        refuses("plot number", name)
    for name in ("mine.png", "mine.jpg", "mine.bmp", "mine.gif"):
        Image.fromarray(pixels(6, 5, 3)).save(name, quality=95)
        refuses("predict filter --data photo.png", name)
    command.run("plot number")
    refuses("predict filter --data photo.png", "curves.png")
    with Image.open("curves.png") as plot:
        Figure((plot.width / 120, plot.height / 120)).savefig("stored.png", dpi=120)
    command.run("plot number --out stored.png")


@pytest.mark.parametrize("model", ["number", "number/last.safetensors", "link"])
@pytest.mark.parametrize("name", ["train.csv", "val.csv"])
def test_the_runs_data_is_never_replaced(name, model, made, refuses):
    os.symlink("number/best.safetensors", "link")
    for line in (f"predict {model} --data new.csv", f"explain {model} --data new.csv"):
        refuses(f"{line} --overwrite", made / name, "the run's --")
    for line, link in (("export", "x.onnx"), ("plot --kind filters", "x.png")):
        os.symlink(made / name, link)
        refuses(f"{line} {model} --overwrite", link, "the run's --")
    refuses(f"predict {model} --data new.csv --overwrite", "number/metrics.csv", "would write")


def test_a_model_beside_another_programs_config(command, refuses):
    shutil.copy("number/best.safetensors", "model")
    Path("config.toml").write_text("[server]\nport = 1\n")
    for _ in range(2):
        command.run("explain model --data new.csv --out why.csv")


def test_collect(command, refuses):
    Path("tables").mkdir()
    Path("tables/results.csv").write_text("a,b\n1,2\n")
    command.refuses("collect number --out tables", "give --overwrite")
    command.run("collect number --out tables --overwrite")
    command.run("collect number --out tables")


def test_a_private_file_is_private_while_it_is_written(tmp_path):
    path = tmp_path / "private"
    path.touch(0o600)
    with write_whole(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600


def test_quiet_hides_no_warning(command, refuses):
    Path("other").mkdir()
    shutil.copy("number/metrics.csv", "other")
    command.run("collect number other --quiet")
    assert command.log.startswith("left out 1 run") and command.log.count("\n") == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux")
@pytest.mark.parametrize("line", [NUMBER, "predict --help"])
def test_a_full_disk_is_one_line(line, refuses):
    with open("/dev/full", "w") as full:
        words = [sys.executable, "-m", "mptrain", *line.split()]
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr == "mptrain: cannot write to standard output: No space left on device\n"
