"""From flags and files to jobs."""

import itertools
import os
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mptrain.errors import InputError
from mptrain.sweep.jobs import digests
from mptrain.sweep.jobs.job import JobFactory
from mptrain.sweep.jobs.jobs_file import read_jobs
from mptrain.sweep.jobs.space import draws, read_axes


@pytest.fixture(scope="module")
def factory(data):
    return JobFactory("train", {"data": data})


def drawn(factory, count, *texts, seed=0):
    return list(itertools.islice(draws(read_axes("--random", texts, factory), seed), count))


def test_random_draws_follow_their_ranges(factory):
    texts = (
        "lr=log:1e-4:1",
        "momentum=uniform:0.5:0.9",
        "batch_size=log:1:4",
        "optimizer=sgd,adam",
    )
    jobs = drawn(factory, 2000, *texts)
    rates = [job["lr"] for job in jobs]
    assert min(rates) >= 1e-4 and max(rates) <= 1 and 0.007 < statistics.median(rates) < 0.014
    assert statistics.mean(job["momentum"] for job in jobs) == pytest.approx(0.7, abs=0.01)
    assert {repr(job["batch_size"]) for job in jobs} == set("1234")
    assert not any(job.problem for job in factory.make_all(jobs[:50]))
    assert drawn(factory, 5, *reversed(texts)) == jobs[:5] != drawn(factory, 5, *texts, seed=1)
    assert len(drawn(factory, 99, *texts[2:])) == 8


def test_a_name_follows_from_what_decides_the_result(data, tmp_path):
    def name(shared, **varied):
        job = JobFactory("train", {"data": data, **shared}).make(varied)
        assert not job.problem
        return job.name

    (config := tmp_path / "config.toml").write_text("lr = 0.5\nworkers = 3\n")
    same = {name({"lr": 0.5}), name({"workers": 2}, lr="5e-1", seed="0"), name({"config": config})}
    assert len(same) == 1
    config.write_text("greedy = true\n")
    assert name({"config": config}, greedy="no") == name({}) != name({"config": config})
    assert name({}, workers=1) != name({}, workers=2)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json"])
def test_a_local_backbone_counts_by_its_content(file, data, tmp_path):
    def name(backbone):
        job = JobFactory("train", {"data": data}).make({"backbone": str(backbone)})
        assert not job.problem
        return job.name

    (folder := tmp_path / "resnet").mkdir()
    (folder / "model.safetensors").write_text("weights")
    before = name(folder)
    moved = folder.rename(tmp_path / "moved")
    assert name(moved) == before != name("timm/resnet18.a1_in1k")
    (moved / file).write_text("changed")
    assert name(moved) != before


def test_the_digest_of_a_pattern_covers_only_what_matches(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"1")
    before = digests.digest(f"{tmp_path}/*.jpg")
    (tmp_path / "a.png").write_bytes(b"1")
    assert digests.digest(f"{tmp_path}/*.jpg") == before
    (tmp_path / "b.jpg").write_bytes(b"1")
    assert digests.digest(f"{tmp_path}/*.jpg") != before


def test_a_digest_sees_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "PIECE_BYTES", 8)
    path = tmp_path / "file"
    found = set()
    for place in range(61):
        path.write_bytes(bytes(number == place for number in range(61)))
        found.add(digests.digest(str(path)))
    assert len(found) == 61
    os.symlink(tmp_path, tmp_path / "loop")
    before = digests.digest(str(tmp_path))
    (tmp_path / ".DS_Store").touch()
    assert digests.digest(str(tmp_path)) == before
    path.write_bytes(b"shorter")
    assert digests.digest(str(tmp_path)) != before


CLEAN = (
    'lr,block_size,optimizer,augment,greedy\n0.125,2000,sgd,"crop:6,flip",true\n1e-3,,adam,,false\n'
)
SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "My jobs,,,,\nlr\n\n" + CLEAN.replace("\n", "\n,,,,\n") + "# the end\n",
    "german": "LR;Block Size;--optimizer;augment;greedy;\n"
    "0,125;2.000;SGD;crop:6,flip;TRUE;\n1,0E-03;;Adam;;FALSE;",
    "tabs": "greedy\tlr\tblock-size\toptimizer\taugment\n"
    "yes\t .125\t2,000\tsgd\tcrop:6,flip\nno\t0.001\t\tadam\n",
    "notes": CLEAN.replace("\n", ",Notes\n").replace("0.125", "０.１２５"),
    "joined": CLEAN + CLEAN,
}


@pytest.mark.parametrize("form", SAVED)
def test_a_jobs_file_as_people_save_it(form, factory, tmp_path):
    def names(text):
        (path := tmp_path / "jobs.csv").write_bytes(text.encode())
        jobs = factory.make_all(read_jobs(str(path), factory))
        assert len(jobs) == 2 and not any(job.problem for job in jobs)
        return [job.name for job in jobs]

    assert names(SAVED[form]) == names(CLEAN)


def test_a_spreadsheets_error_is_no_comment(factory, tmp_path):
    (path := tmp_path / "jobs.csv").write_text("lr,seed\n#N/A,1\n#DIV/0!,2\n#0.1,3\n")
    assert [job["seed"] for job in read_jobs(str(path), factory)] == ["1", "2"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "header row"),
        (b"0.1,16\n", "header row"),
        (b"lr,seed\n", "no jobs"),
        (b"lr,batchsize\n1,2\n", "is it batch_size"),
        (b"lr,LR\n1,2\n", "two columns"),
        (b"lr,seed\n0,1,3\n", "line 2 has '3' in column 3"),
        (b"clip;seed\n1,250;3\n", "write 1250 or 1.250"),
        ("lr\n1\n".encode("utf-16"), "UTF-8"),
        (b"lr\n" + b"1" * 2**24, "at most"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_jobs_file_is_refused(content, cause, factory, tmp_path):
    (path := tmp_path / "jobs.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_jobs(str(path), factory)


PIECES = st.sampled_from(
    [*'=,:;"\n\t\0-1e', "lr", "net", "seed", "data", "config", "log", "nan", "9" * 30]
)


@given(
    st.lists(PIECES, max_size=12).map("".join),
    st.sampled_from(["", "lr=log:", "seed=uniform:", "data=", "config="]),
)
def test_any_text_gives_jobs_or_a_refusal(factory, tmp_path_factory, text, start):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.csv").write_text(
        start.replace("=", "\n") + text
    )
    for read in (lambda: drawn(factory, 3, start + text), lambda: read_jobs(str(path), factory)):
        try:
            assert all(job.problem or job.values for job in factory.make_all(read()))
        except InputError as error:
            assert str(error)


def test_a_varied_length_replaces_the_shared_one(data):
    factory = JobFactory("train", {"data": data, "epochs": 1})
    values = factory.make({"blocks": "3"}).values
    assert values["blocks"] == 3 and "epochs" not in values
    assert factory.make({"blocks": ""}).values["epochs"] == 1


def test_a_shared_no_int8_reaches_the_jobs(data, factory):
    """Other switches are False when they are not given, but this one overrules a recipe."""
    job = JobFactory("train", {"data": data, "int8": False, "bfloat16": False}).make({})
    assert job.values == factory.base.values | {"int8": False}
    assert job.name == factory.make({"int8": "no"}).name != factory.base.name
