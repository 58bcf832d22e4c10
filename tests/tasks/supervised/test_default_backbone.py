"""Which runs get a backbone unasked. A tiny DINOv2 stands in for the default in the Hub's cache."""

import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import mptrain
from mptrain.api.inputs import unasked_choices
from mptrain.api.settings import gather_settings
from mptrain.audit.stored import StoredRun
from mptrain.errors import InputError
from mptrain.net.backbones.hub import DEFAULT
from mptrain.report.repeat import repeating_command
from mptrain.sweep.jobs.job import JobFactory
from tests.data.images.making import COLOURS, noisy, save, write_classes
from tests.net.backbones.examples import dinov2

QUICK = "--epochs 2 --val-split 0"


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def cached(tmp_path, offline):
    repository = tmp_path / "hub" / f"models--{DEFAULT.replace('/', '--')}"
    dinov2.write(repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)


def write_sized(size, last=None):
    for name, colour in COLOURS.items():
        for number in range(2):
            save(f"photos/{name}/{name}{number}.png", noisy(colour, size, number))
    save("photos/red/red1.png", noisy(COLOURS["red"], last or size, 0))


def write_labels(header, *cells):
    names = sorted(path.name for path in Path("photos").glob("*/*"))
    rows = [f"{name},{cells[n % len(cells)]}\n" for n, name in enumerate(names)]
    Path("labels.csv").write_text(f"file,{header}\n{''.join(rows)}")


def backbone_for(**given):
    return unasked_choices(gather_settings({"data": "photos", **given})).get("backbone")


def config_of(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


@pytest.mark.parametrize(
    ("size", "last", "backbone"),
    [
        ((128, 300), None, None),
        ((129, 129), None, DEFAULT),
        ((20, 20), None, None),
        ((20, 20), (20, 21), DEFAULT),
    ],
)
def test_photos_get_it_if_they_are_large_or_of_mixed_sizes(command, size, last, backbone):
    write_sized(size, last)
    assert backbone_for() == backbone


@pytest.mark.parametrize(
    "given",
    [
        {"net": "dense:3"},
        {"preset": "cifar-quick"},
        {"shape": "32x32"},
        {"patch": "16x16"},
        {"backbone": "None"},
        {"backbone": "timm/resnet18.a1_in1k"},
        {"task": "autoencode"},
        {"task": "segment", "targets": "photos"},
        {"degrade": "noise:0.1"},
        {"normalize": "mean"},
        {"first_size": 16},
        {"data": "photos/red"},
    ],
    ids=str,
)
def test_another_choice_or_task_does_not(command, given):
    write_sized((20, 20), (20, 21))
    assert backbone_for() == DEFAULT and backbone_for(**given) is None


def test_labels_get_it_and_numbers_do_not(command):
    write_classes("photos", 2)
    for cells, backbone in {("a", "b"): DEFAULT, ("a;b", "b"): DEFAULT, (0.5, 1.25): None}.items():
        write_labels("target", *cells)
        assert backbone_for(labels="labels.csv") == backbone
    for kind, backbone in {np.int64: DEFAULT, np.float32: None}.items():
        np.save("labels.npy", np.arange(6).astype(kind) % 2)
        assert backbone_for(labels="labels.npy") == backbone


def test_no_flag_gives_a_good_model_that_resumes_and_goes_on(command, cached):
    write_classes("set/train", 4)
    write_classes("set/test", 2, seed=50)
    result = command.json("train --data set --epochs 30 --out run")
    assert result["test_error"] == result["val_error"] == 0
    facts = command.json("info run")
    assert (facts["backbone"], facts["backbone_licence"]) == (DEFAULT, "apache-2.0")
    # Whatever the precision of training, the test score is that of the stored model.
    loss = command.json("eval run --data set/test")["loss"]
    assert loss == pytest.approx(result["test_loss"], rel=1e-4)
    command.run("train --data set --out run --resume")
    assert "done already" in command.log
    mptrain.train(data="set/test", init_from="run", epochs=1, val_split=0, out="more", workers=1)
    assert config_of("more")["backbone"] == DEFAULT
    command.run(f"train --data set/test --finetune {QUICK} --out tuned")
    assert config_of("tuned")["backbone"] == DEFAULT


def test_offline_one_line_names_a_flag_that_works(command, offline):
    write_classes("photos", 2)
    command.refuses("train --data photos --out run", "cannot be reached. Such photos")
    assert "--backbone none" in command.log and not Path("run").exists()
    command.run(f"train --data photos --backbone none {QUICK} --out run")
    assert config_of("run")["shape"] == "41x41"
    command.run("train --out run --resume")
    command.run(f"train --data photos --shape 41x41 --init-from run {QUICK} --out more")
    command.refuses("train --data photos --backbone none --finetune --out x", "--finetune needs")


def test_bad_data_is_refused_before_any_download(command, offline):
    write_classes("photos", 2)
    Path("photos/red/new.heic").write_text("")
    command.refuses("train --data photos --out run", "format that cannot be read")


def test_a_run_from_before_the_default_resumes_and_repeats_without_it(command, offline):
    write_sized((130, 130))
    command.run("train --data photos --backbone none --epochs 0 --val-split 0 --out run")
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace('backbone = "none"\n', ""))
    for flags in ("", "--data photos", "--backbone none"):
        command.run(f"train {flags} --out run --resume")
        assert "done already" in command.log
    assert "--backbone none" in " ".join(shlex.split(repeating_command(StoredRun(Path("run")))))


def test_a_sweep_gets_it_unless_it_began_without(command, offline, monkeypatch):
    write_sized((130, 130))
    rows = [{"lr": 0.1}, {"lr": 0.2}]

    def jobs():
        return JobFactory("train", {"data": "photos"}, "sweep").make_all(rows)

    assert [job.values["backbone"] for job in jobs()] == [DEFAULT, DEFAULT]
    sweep = "sweep --grid lr=0.1,0.2 --out sweep"
    assert "lr" in command.run(f"{sweep} --dry-run -- train --data photos")
    assert command.run(f"{sweep} -- train --data photos", status=2) == ""
    assert "--backbone none" in command.log
    with monkeypatch.context() as earlier:
        earlier.setattr("mptrain.sweep.jobs.train_jobs.unasked", lambda values: {})
        old = jobs()
    Path("sweep", old[1].name).mkdir(parents=True)
    Path("sweep", old[1].name, "config.toml").touch()
    assert jobs() == old and "backbone" not in old[0].values


@pytest.mark.parametrize("varied", [{"net": "dense:3"}, {"backbone": "none"}, {"shape": "8x8"}])
def test_a_sweep_downloads_nothing_that_no_job_uses(command, offline, varied):
    write_sized((130, 130))
    factory = JobFactory("train", {"data": "photos"}, "sweep")
    [job] = factory.make_all([varied])
    assert job.problem is None and job.values.get("backbone") != DEFAULT
    factory.fetch()
    factory.make({})
    with pytest.raises(InputError, match="--backbone none"):
        factory.fetch()
