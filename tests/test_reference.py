"""The reference pages name all that there is to name."""

import re

from mptrain.data.preprocessing import Preprocessing
from mptrain.net.layers import KINDS
from mptrain.runs.progress import Block
from mptrain.settings.config import presets
from tests.processes import ROOT


def unnamed(page, names):
    text = re.sub(r"```.*?```", "", (ROOT / "docs" / page).read_text("utf-8"), flags=re.S)
    return set(names) - set(re.findall(r"[\w-]+", " ".join(text.split("`")[1::2]).lower()))


def test_every_layer_key_and_preset():
    keys = {key for kind in KINDS.values() for key in kind.__struct_fields__}
    assert not unnamed("networks.md", [*KINDS, *keys, *presets()])


def test_every_stored_field():
    assert not unnamed("formats.md", Preprocessing.__struct_fields__ + Block.__struct_fields__)
