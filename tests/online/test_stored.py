"""Files that earlier versions wrote must keep giving the same predictions."""

import shutil
from pathlib import Path

import pytest

from tests.online.support import assert_close, ours
from tests.processes import ROOT

FLAGS = {
    "online-model-1": "-d data.txt -i model.safetensors --probabilities",
    "online-model-2": "-d data.txt -i model.safetensors",
    "online-bandit-3": "-d data.txt -i model.safetensors",
    "online-table-3": "-d data.csv -i model.safetensors",
    "online-vw-bandit-9": "-d data.txt -i model.vw",
    "online-vw-9": "-d data.txt -i model.vw --loss_function squared",
    "online-text-1": "-d data.txt -i model.txt",
    "online-cache-1": "--cache_file examples.cache --no_stdin -q ui",
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_stored_file_still_reads(name):
    shutil.copytree(ROOT / "tests" / "stored" / name, ".", dirs_exist_ok=True)
    assert_close(ours(FLAGS[name]), Path("expected.txt").read_text())
