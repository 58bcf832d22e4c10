import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mptrain
from tests.audit.tables import FAST, FLIPPED, faulty_orders, orders, write
from tests.data.images.making import noisy, save, write_resnet
from tests.processes import ROOT


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    with contextlib.chdir(folder):
        write("orders.csv", faulty_orders())
        mptrain.train(data="orders.csv", target="late", effort="fast", out="run", workers=1)
    return folder


def of_kind(rows, kind):
    return [row for row in rows if row["finding"] == kind]


def test_a_plain_audit_lists_each_planted_fault(command, trained):
    rows = command.rows(f"audit {trained}/run")
    worst = {(row["row"], row["id"]) for row in of_kind(rows, "wrong label")[:5]}
    assert worst >= {(str(row + 1), f"A{row:04}") for row in FLIPPED}
    assert [row["column"] for row in of_kind(rows, "giveaway")] == ["refund"]
    copies = [(row["id"], row["copy_set"], row["labels_disagree"]) for row in of_kind(rows, "copy")]
    disagreeing = [("A0001", "1", "yes"), ("B2", "1", "yes")]
    assert copies == [*disagreeing, ("A0000", "2", "no"), ("'=B1", "2", "no")]
    assert command.log.count("\n") == 1 and not list(Path().iterdir())


def test_clean_data_gives_next_to_nothing(command):
    write("orders.csv", orders())
    command.run(f"train --data orders.csv --target late --out run {FAST}")
    found = command.json("audit run")
    assert found["judged"] == 300 and len(found["findings"]) <= 2 and not found["notes"]


def test_the_largest_errors_of_numbers_come_first(command):
    columns = orders()
    noise = np.random.default_rng(1).normal(0, 0.2, 300)
    columns["late"] = np.add(columns["distance"], columns["weight"]) + noise
    columns["late"][[5, 7]] += [6, -9]
    write("orders.csv", columns)
    command.run("train --data orders.csv --target late --out run --effort fast")
    rows = command.rows("audit run --id weight")
    assert [row["row"] for row in rows[:2]] == ["8", "6"] and len(rows) <= 5
    assert float(rows[0]["id"]) == columns["weight"][7]


def test_only_its_own_output_is_replaced(command, trained):
    audit = f"audit {trained}/run --out"
    for _ in range(2):
        assert command.run(f"{audit} audit.csv --quiet") == command.log == ""
    Path("mine.csv").write_text("finding,notes\n")
    command.refuses(f"{audit} mine.csv", "--overwrite")
    command.run(f"{audit} mine.csv --overwrite")
    assert Path("mine.csv").read_bytes() == Path("audit.csv").read_bytes()
    for name in ("orders.csv", "run/metrics.csv"):
        command.refuses(f"{audit} {trained}/{name} --overwrite", "name another place")
    command.refuses(f"{audit} audit.xlsx", "must name a .csv")
    command.refuses(f"audit {trained}", "folder of one run")
    command.refuses(f"audit {trained}/run --id nothing", "no column 'nothing'")


@pytest.fixture
def own_run(command, trained):
    """A copy of the run that reads orders.csv in the working folder."""
    shutil.copytree(trained, ".", dirs_exist_ok=True)
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace(str(trained), str(Path.cwd())))


def one_note(command, line):
    found = command.json(f"{line} --quiet")
    assert command.log.splitlines() == found["notes"] and len(found["notes"]) == 1
    return found


def test_moved_data_leaves_the_labels_and_can_be_named(command, own_run):
    whole = command.json("audit run")
    Path("orders.csv").rename("moved.csv")
    found = one_note(command, "audit run")
    assert "--data" in found["notes"][0] and found["copy_sets"] is None
    assert found["wrong_labels"] == whole["wrong_labels"]
    assert command.json("audit run --data moved.csv") == whole
    command.refuses("audit run --data moved.csv --out moved.csv --overwrite", "another place")


def test_changed_data_lends_no_ids_to_the_old_rows(command, own_run):
    write("orders.csv", {name: values[::-1] for name, values in orders().items()})
    found = one_note(command, "audit run")
    assert "has changed" in found["notes"][0] and found["copy_sets"] == 0
    assert {row["id"] for row in found["findings"]} == {None}


def test_an_unfinished_run_still_has_its_data_checked(command, own_run):
    Path("run/result.json").unlink()
    found = one_note(command, "audit run")
    assert "--resume" in found["notes"][0]
    assert (found["wrong_labels"], found["copy_sets"]) == (None, 2)


def test_a_run_without_stored_predictions_is_scored_again(command, own_run):
    whole = command.json("audit run")
    Path("run/held-out.safetensors").unlink()
    assert command.json("audit run") == whole


@pytest.mark.parametrize("name", ["run-1", "ensemble-1", "checkpoint-1"])
def test_a_released_run_gets_an_audit_and_a_page(command, name):
    shutil.copytree(ROOT / "tests/stored" / name, "run")
    found = command.json("audit run")
    assert found["notes"] and not found["findings"]
    command.run("report run")
    assert "--split random" in Path("report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "judged"), [("--val-split 0.2", 60), ("--val-split 0 --net dense:2", 0)]
)
def test_the_advice_gets_all_labels_judged(command, flags, judged):
    write("orders.csv", orders())
    train = "train --data orders.csv --target late --out run --epochs 1 --overwrite"
    command.run(f"{train} {flags}")
    found = one_note(command, "audit run")
    assert found["judged"] == judged
    command.run(f"{train} --net dense:2 {found['notes'][0].partition('train with')[2]}")
    assert command.json("audit run")["judged"] == 300


@pytest.mark.slow
def test_photos_get_a_sheet(command):
    write_resnet("resnet.safetensors")
    for number in range(30):
        colour = [(200, 60, 60), (60, 60, 200)][number % 2]
        folder = "blue" if number % 2 or number == 4 else "red"
        save(f"photos/{folder}/{number}.png", noisy(colour, (64, 64), number))
    shutil.copy("photos/red/0.png", "photos/blue/$again$.png")
    command.run("train --data photos --backbone resnet.safetensors --shape 64x64 --out run")
    rows = command.rows("audit run")
    worst = {row["file"] for row in of_kind(rows, "wrong label")}
    assert worst == {"blue/4.png", "blue/$again$.png"}
    copies = {(row["file"], row["labels_disagree"]) for row in of_kind(rows, "copy")}
    assert copies == {("red/0.png", "yes"), ("blue/$again$.png", "yes")}
    pixels = np.asarray(Image.open("audit.png").convert("RGB"), int)
    assert (pixels[..., 0] > pixels[..., 2] + 80).mean() > 0.05
    assert json.loads(command.run("audit run --print-json"))["pictures"] == "audit.png"
    save("mine.png", noisy((9, 9, 9), (8, 8), 0))
    command.refuses("audit run --out mine.csv", "--overwrite")
    command.refuses("audit run --pictures photos/red/0.png --overwrite", "another place")
    command.refuses("audit run --pictures photos/red/new.png", "one of the photos")


@pytest.mark.slow
def test_a_defect_among_good_photos_is_doubted(command):
    write_resnet("resnet.safetensors")
    for number in range(20):
        pixels = noisy((90, 90, 90), (64, 64), number)
        pixels[20:40, 20:40] |= 255 * (number == 7)
        save(f"good/{number}.png", pixels)
    command.run("train --task anomaly --data good --backbone resnet.safetensors --out run")
    assert [row["file"] for row in of_kind(command.rows("audit run"), "wrong label")] == ["7.png"]
    command.run("report run")
    assert "how many defects it finds is not known" in Path("report.html").read_text("utf-8")
