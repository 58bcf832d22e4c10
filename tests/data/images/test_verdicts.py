"""Good and defective photos are told apart by the names that people give them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mptrain.data.images.verdicts import defective_photos, good_photos
from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError

TOP = Path("parts")
PAIRS = """
    good/bad OK/NG ok/nok Pass/Fail passed/rejected Normal/Anomaly normal/abnormal 0_ok/1_ng
    accept/reject ok_front/def_front GoodImages/BadImages no_defect/defect defect-free/defective
    NonDefective/Defective OK/not_OK OK/NotOK Good/NoGood go/no-go i.O./n.i.O. iO/NiO OK/KO
    gut/schlecht Gutteile/Ausschuss bon/mauvais conforme/non_conforme sans_défaut/défaut
    buenas/malas buoni/scarti 良品/不良品 合格/不合格 正常/異常 양품/불량 정상/비정상 годные/брак
    undamaged/damaged uncracked/cracked clean/dirty good/color good/type1 OKImages/NGImages
    conforming/nonconforming defectfree/defects acceptable/unacceptable bolts/bolts_NG
    2024-05-01/rejects OK品/NG品 goodparts/badparts good/line w-o_defect/with_defect
"""
BATCHES = """
    batch1,batch2 2024-01-05,2024-01-06 monday,tuesday line_a,line_b left,right 1,2 cam0,cam1
    bolts,nuts,washers morning,night only
"""


def photos(*folders):
    return [f"{folder}/{number}.png".lstrip("/") for folder in folders for number in (1, 2)]


@pytest.mark.parametrize("layout", ["{}", "line 1/{}", "{}/2024-01-05", "defect_set/{}/cam1"])
def test_pairs_of_names(layout):
    for pair in PAIRS.split():
        if layout.startswith("defect_set") and pair.startswith(("bolts", "2024", "good/")):
            continue  # A name that says nothing takes the verdict of the folder above it.
        names = photos(*map(layout.format, pair.split("/")))
        assert defective_photos(TOP, names) == [False, False, True, True], pair
        assert good_photos(TOP, names) == names[:2], pair


@pytest.mark.parametrize("folders", BATCHES.split())
def test_subfolders_that_say_nothing_are_all_good(folders):
    names = photos(*folders.split(","))
    assert good_photos(TOP, names) == names
    assert defective_photos(TOP, names) is None


@pytest.mark.parametrize("folders", ["0,1", "positive,negative", "yes,no", "nzuri,mbaya", "A,B"])
def test_two_unknown_kinds_are_refused_unless_a_pattern_chose_them(folders):
    names = photos(*folders.split(","))
    with pytest.raises(InputError, match="may be good and defective"):
        good_photos(TOP, names)
    assert good_photos(TOP, names, chosen=True) == names


@pytest.mark.parametrize("folders", [("good", "batch2"), ("crack", "color"), ("OK", "")])
def test_a_folder_that_tells_of_only_some_photos_is_refused(folders):
    for judge in (good_photos, defective_photos):
        with pytest.raises(InputError, match="nothing says which"):
            judge(TOP, photos(*folders))


def test_unsorted_photos_are_neither_learnt_nor_scored():
    names = photos("OK", "NG", "unsorted")
    assert good_photos(TOP, names) == names[:2]
    with pytest.raises(InputError, match=r"unsorted/1\.png"):
        defective_photos(TOP, names)


def test_the_top_folder_and_file_names_count_last():
    assert defective_photos(TOP / "OK", photos("", "dirty")) == [False] * 4
    assert defective_photos(TOP / "NG", photos("")) == [True, True]
    assert defective_photos(TOP, ["ok_1.png", "IMG_2_NG.png"]) == [False, True]
    assert good_photos(TOP, ["1.png", "2-scratch.png"]) == ["1.png"]
    assert defective_photos(TOP, ["0bad51c2aa9041ffe3.png", "1.png"]) is None
    with pytest.raises(InputError, match="all are defective"):
        good_photos(TOP / "NG", photos(""))


def test_training_reads_only_the_good_photos(tmp_path):
    for name in photos("OK", "NG"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(np.zeros((4, 4), np.uint8)).save(tmp_path / name)
    data = load_dataset(tmp_path, ReadOptions(target_kind="none", good_only=True))
    assert data.files == photos("OK")
