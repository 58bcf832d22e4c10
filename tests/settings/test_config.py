import math
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from mptrain.api.inputs import read_options_of
from mptrain.api.settings import gather_settings, graph_of, read_config, resolve, schema
from mptrain.cli.main import main
from mptrain.data.load import load_dataset
from mptrain.data.preprocessing import ReadOptions
from mptrain.errors import InputError
from mptrain.settings.config import PRESETS, encode_config
from mptrain.settings.schema import flag
from tests.data.making import damaged, pixels, write


def test_flags_win_over_the_config_and_that_over_the_preset(tmp_path):
    text = '\ufeffpreset = "denoiser"\r\nlr = 1\r\nseed = 3\r\nblocks = 9\r\ntargets = "clean"\r\n'
    given = {"seed": "4", "epochs": "inf", "optimizer": "AdamW"}
    settings = gather_settings(given, write(tmp_path / "a.toml", text))
    optimizer = settings.optimizer
    assert (optimizer.batch_size, optimizer.lr, optimizer.seed) == (16, 1, 4)
    assert optimizer.optimizer == "adamw"
    assert (settings.stopping.epochs, settings.stopping.blocks) == (math.inf, None)
    assert settings.data.targets == str(tmp_path / "clean") and "degrade" not in settings.chosen


def test_any_text_survives_the_stored_config(tmp_path):
    settings = gather_settings({"target": 'a"\n[b]\\é', "drop": ["p", "q"], "shape": (2, 3, 1)})
    assert (settings.table.drop, settings.data.shape) == ("p,q", "2x3x1")
    assert gather_settings({}, write(tmp_path / "a.toml", encode_config(settings))) == settings


def test_repeated_flags_add_up(command):
    write(Path("t.csv"), "a,b,c\n1,2,0\n2,1,1\n" + "3,3,0\n" * 8)
    command.refuses("train --data t.csv --target c --drop a --drop b --out run", "no column to")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("batchsize = 3", "'batchsize' is no setting: is it batch_size"),
        ("LR = 3", "is it lr"),
        ("lr = -1", "--lr cannot be -1"),
        ("lr = nan", "--lr cannot be nan"),
        ("lr = 0,5", "line 1"),
        ('optimizer = "lion"', "one of sgd, adam"),
        ("format = 2", "upgrade mptrain"),
        ('net = "relu"\n[layers.a]', "cannot go together"),
        ("a = " + "[" * 5000, "a.toml"),
        ("#" * 2**20 + "\n", "at most 1,048,576 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        gather_settings({}, write(tmp_path / "a.toml", text))


DATA = load_dataset((pixels(10, 8, 8, 3), np.arange(10)), ReadOptions())
DATA.preprocessing = replace(DATA.preprocessing, task="classify")
ODD_NUMBERS = ["0", "1", "-1", "2", "0.5", "1e308", "inf", "nan", "9" * 18]
ODD_SCALARS = ["true", "1979-05-27", "07:32:00"]
ODD_TEXTS = ['""', '"x"', '"1"', '"1,2"', '"8x8"', '"~nobody/a"', '"\\u0000"']
ODD_WORDS = ['"balanced"', '"auc"']
ODD_ARRAYS = ["[]", "[1, 2]", '["a"]', "[[1]]"]
ODD_TABLES = ["{}", "{ a = 1 }", "{ a = {} }", "{ a = { kind = 1 } }"]
ODD = ODD_NUMBERS + ODD_SCALARS + ODD_TEXTS + ODD_WORDS + ODD_ARRAYS + ODD_TABLES


def accepts(path):
    try:
        settings = gather_settings({}, path)
        read_options_of(settings)
        settings = resolve(settings, DATA)
        graph_of(settings, DATA.preprocessing)
        encode_config(settings)
    except InputError:
        return False
    return True


def test_any_value_of_any_setting_is_taken_or_refused(tmp_path):
    lines = (f"{key} = {value}" for key in schema().types for value in ODD)
    taken = [accepts(write(tmp_path / "a.toml", line)) for line in lines]
    assert 0.1 < np.mean(taken) < 0.5


def test_a_damaged_config_is_taken_or_refused(tmp_path):
    content = (PRESETS / "residual.toml").read_bytes()
    random = np.random.default_rng(0)
    words = content.split(b" ")
    taken = []
    for _ in range(400):
        at = random.integers(len(words))
        swapped = b" ".join([*words[:at], words[random.integers(len(words))], *words[at + 1 :]])
        taken += (
            accepts(write(tmp_path / "a.toml", c)) for c in (damaged(content, random), swapped)
        )
    assert 0.02 < np.mean(taken) < 0.8


PLAIN = 'epochs = 3  # "a remark\ntarget = "net\xa0sales"\ndrop = ["a", "b"]\n'


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(" = ", "\xa0=\u202f"),
        f"```toml\n{PLAIN}```\n",
        f"\ufeff~~~\n\u3000{PLAIN}~~~",
    ],
)
def test_a_config_as_it_is_pasted(text, tmp_path):
    (tmp_path / "c.toml").write_bytes(text.encode())
    assert read_config(tmp_path / "c.toml") == {
        "epochs": 3,
        "target": "net\xa0sales",
        "drop": "a,b",
    }


def test_the_help_starts_with_examples_and_has_every_setting(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = capsys.readouterr().out
    assert text.index("mptrain train --data shop.csv") < text.index("\n  --")
    assert all(f"\n  {flag(key)}" in text for key in schema().types if key != "layers")
