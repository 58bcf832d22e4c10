"""`mptrain embed`: the vectors of photos and of texts, in every form."""

import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.torch import load_file

from mptrain.data.tables import chunking
from mptrain.inference import encoding, feature_cache
from mptrain.net.backbones.families import open_backbone
from tests.net.backbones.examples import bert, dinov2
from tests.processes import run_python
from tools.benchmarks.bert_peer import Bert
from tools.benchmarks.resnet_peer import ResNet

TEXTS = ["NA", "", '=it, was\n"fine"', *bert.reviews(40)[0]]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return bert.write(tmp_path_factory.mktemp("encoders") / "tiny")


@pytest.fixture
def table(command):
    rows = pd.DataFrame({"key": [f"00{n}" for n in range(len(TEXTS))], "review": TEXTS, "n": 1})
    rows.to_csv("rows.csv", index=False)
    return rows


@pytest.fixture
def photos(command):
    pixels = np.random.default_rng(0).integers(256, size=(3, 224, 224, 3), dtype=np.uint8)
    Path("photos/inner").mkdir(parents=True)
    for name, photo in zip(("a.png", "b.png", "inner/c.png"), pixels, strict=True):
        Image.fromarray(photo).save(f"photos/{name}")
    return pixels


def test_texts_get_the_vectors_of_pytorch_in_every_form(encoder, command, table):
    embed = f"embed {encoder} --data rows.csv"
    result = command.json(f"{embed} --out v.npy")
    assert result == {"samples": len(TEXTS), "width": bert.WIDTH, "out": "v.npy"}
    vectors = np.load("v.npy")
    assert vectors.dtype == np.float32 and abs(vectors - Bert(encoder).vectors(TEXTS)).max() < 1e-5
    readers = {
        "v.csv": lambda path: pd.read_csv(path, dtype={"key": str}),
        "v.parquet": pd.read_parquet,
        "v.jsonl": lambda path: pd.DataFrame(map(json.loads, Path(path).read_text().splitlines())),
    }
    for name, read in readers.items():
        for _ in range(2):  # It replaces its own output.
            command.run(f"{embed} --text review --id key --out {name}")
        found = read(name)
        assert list(found.pop("key")) == list(table.key) and found.columns[-1] == "vector_31"
        assert np.array_equal(found.to_numpy(np.float32), vectors)


def test_rows_are_named_by_their_texts_which_stay_text(encoder, command, table):
    command.run(f"embed {encoder} --data rows.csv --out v.csv")
    names = pd.read_csv("v.csv", keep_default_na=False).review
    assert list(names) == [*TEXTS[:2], "'" + TEXTS[2], *TEXTS[3:]]


def test_a_txt_file_has_a_text_on_each_line(encoder, command):
    lines = ["fine, great", "", '"awful, poor, and, nasty', "Total\t3"]
    Path("lines.txt").write_text("\r\n".join(lines), "utf-8-sig")
    command.run(f"embed {encoder} --data lines.txt --out v.npy")
    assert abs(np.load("v.npy") - Bert(encoder).vectors(lines)).max() < 1e-5
    Path("lines.txt").write_text("")
    command.refuses(f"embed {encoder} --data lines.txt --out v.npy", "lines.txt is empty")


def test_several_columns_lie_side_by_side(encoder, command, table):
    command.run(f"embed {encoder} --data rows.csv --text key --text review --out v.npy")
    theirs = np.c_[Bert(encoder).vectors(list(table.key)), Bert(encoder).vectors(TEXTS)]
    assert abs(np.load("v.npy") - theirs).max() < 1e-5


@pytest.mark.parametrize("precision", ["", "--int8"])
def test_no_bit_depends_on_chunks_workers_or_the_cache(
    encoder, command, table, tmp_path, monkeypatch, precision
):
    monkeypatch.setattr(feature_cache, "private_cache_folder", lambda name: tmp_path)
    monkeypatch.setattr(feature_cache, "MIN_WORK", 0)
    embed = f"embed {encoder} --data rows.csv --text review"
    command.run(f"{embed} --out exact.npy --workers 1 --no-cache")
    command.run(f"{embed} {precision} --out whole.npy --workers 1 --no-cache")
    assert not list(tmp_path.glob("*.sqlite"))
    assert np.array_equal(np.load("whole.npy"), np.load("exact.npy")) == (not precision)
    monkeypatch.setattr(chunking, "CHUNK", chunking.ChunkSize(11, 2**20))
    monkeypatch.setattr(encoding, "TEXTS_PER_WORKER", 2)
    command.run(f"{embed} {precision} --out parts.npy --workers 3")
    monkeypatch.setattr(encoding.Encoding, "_engine", lambda self: pytest.fail("it encodes again"))
    command.run(f"{embed} {precision} --out again.npy")
    whole = Path("whole.npy").read_bytes()
    assert Path("parts.npy").read_bytes() == Path("again.npy").read_bytes() == whole


def test_memory_does_not_grow_with_the_rows(encoder, command, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK", chunking.ChunkSize(500, 2**20))
    peaks = []
    for rows in (10, 1500, 6000):
        pd.DataFrame({"review": ["it was fine"] * rows}).to_parquet("rows.parquet")
        tracemalloc.start()
        command.run(f"embed {encoder} --data rows.parquet --out v.npy --workers 1")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 4500 * 4 * bert.WIDTH / 2


def test_a_pipe(encoder, command, table):
    command.run(f"embed {encoder} --data rows.csv --out file.npy")
    arguments = ["embed", str(encoder), "--data", "-", "--out", os.path.abspath("pipe.npy")]
    with open("rows.csv") as rows:
        done = run_python("-m", "mptrain", *arguments, stdin=rows)
        assert done.returncode == 0, done.stderr
        over_it = [*arguments[:-1], os.path.abspath("rows.csv"), "--overwrite"]
        assert "the file of --data" in run_python("-m", "mptrain", *over_it, stdin=rows).stderr
    assert np.array_equal(np.load("pipe.npy"), np.load("file.npy"))


def test_photos_of_the_inputs_size_are_taken_as_they_are(backbone, command, photos):
    command.run(f"embed {backbone} --data photos --out v.csv")
    found = pd.read_csv("v.csv", index_col="file")
    theirs = ResNet(load_file(backbone), fold=False)(photos).mean((1, 2))
    assert list(found.index) == ["a.png", "b.png", "inner/c.png"]
    assert abs(found.to_numpy() - theirs).max() < 1e-4 * abs(theirs).max()
    command.run(f"embed {backbone} --data photos/b.png --out one.npy --workers 1")
    assert np.array_equal(np.load("one.npy"), found.to_numpy(np.float32)[1:2])


def test_a_vits_vector_starts_with_its_class_token(command, photos, tmp_path):
    dinov2.write(tmp_path)
    height, width = open_backbone(str(tmp_path)).input.size
    photo = photos[:1, :height, :width]
    Image.fromarray(photo[0]).save("one.png")
    command.run(f"embed {tmp_path} --data one.png --out v.npy")
    tokens = np.asarray(dinov2.tokens(tmp_path, photo))
    theirs = np.c_[tokens[:, 0], tokens[:, 1:].mean(1)]
    assert abs(np.load("v.npy") - theirs).max() < 1e-4 * abs(theirs).max()


def test_photos_of_any_size_and_a_bad_one(backbone, command, photos):
    Image.fromarray(photos[0, :40, :90, 0]).save("photos/grey.jpg")
    Path("photos/bad.jpg").write_text("no photo")
    embed = f"embed {backbone} --data photos --shape 32x32 --out v.npy"
    command.refuses(embed, "--skip-bad")
    assert command.json(f"{embed} --skip-bad")["samples"] == 4


def test_no_input_and_no_foreign_file_is_replaced(encoder, command, table):
    embed = f"embed {encoder} --data rows.csv"
    os.symlink("rows.csv", "link.csv")
    os.symlink(encoder / "tokenizer.json", "tokenizer.jsonl")
    for out in ("rows.csv", "link.csv", "tokenizer.jsonl"):
        command.refuses(f"{embed} --out {out} --overwrite", "which is the file of")
    np.save("own.npy", np.zeros((2, 2), np.float32))
    Path("own.csv").write_text("review,label,vector_0,vector_1\na,b,0.5,0.25\n")
    for out in ("own.npy", "own.csv"):
        command.refuses(f"{embed} --out {out}", "give --overwrite")
        command.run(f"{embed} --out {out} --overwrite")


def test_refusals(encoder, backbone, command, table, photos):
    table.assign(more=TEXTS).to_csv("two.csv", index=False)
    table.drop(columns="review").to_csv("none.csv", index=False)
    Path("empty.csv").write_text("review\n")
    for line, cause in {
        f"{encoder} --data two.csv": "has texts in 'review', 'more': name the column",
        f"{encoder} --data none.csv": "has no column of phrases",
        f"{encoder} --data empty.csv": "empty.csv",
        f"{encoder} --data rows.csv --text nothing": "nothing",
        f"{encoder} --data rows.csv --id key": "--id needs a table as --out",
        f"{encoder} --data rows.csv --shape 8x8": "--shape does not apply",
        f"{encoder} --data photos": "reads texts, but photos is no table",
        f"{backbone} --data rows.csv": "reads photos, but rows.csv is no photo",
        f"{backbone} --data photos --text review": "--text does not apply",
        f"{backbone} --data absent": "absent",
        "absent --data photos": "absent is neither a file nor a name",
    }.items():
        command.refuses(f"embed {line} --out v.npy", cause)
    command.refuses(f"embed {encoder} --data rows.csv --out v.txt", "written as .npy, .csv")
    assert not list(Path().glob("*v.*"))
