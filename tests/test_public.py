"""Scripts written against a release keep working: a public name may be added, but never lost.

`python -m tests.test_public` appends the new names to `tests/stored/public.txt`.
"""

import contextlib
import inspect
import io
import re

import mptrain
from mptrain.api.predictor import Predictor
from mptrain.cli.main import COMMANDS, main
from mptrain.net.layers import KINDS
from mptrain.settings.config import presets
from tests.processes import ROOT

LIST = ROOT / "tests/stored/public.txt"
ESTIMATORS = ("Classifier", "Regressor")


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([command, "--help"])
    heads = re.findall(r"^  (-.*?)(?:  |$)", text.getvalue(), re.M)
    return [flag for head in heads for flag in re.findall(r"(?:^|, )(--?[\w-]+)", head)]


def members(name, value):
    """A parameter that can be given by position must also keep that position."""
    yield name
    if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            where = f" at {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else ""
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"{name}({each.name}{default}){where}"
    if inspect.isclass(value):
        for member, inner in vars(value).items():
            if not member.startswith("_"):
                yield from members(f"{name}.{member}", inner)


def public_names():
    values = {name: getattr(mptrain, name) for name in (*mptrain.__all__, *ESTIMATORS)}
    for name, value in values.items():
        yield from members(f"mptrain.{name}", value)
    for name in ("predict", "evaluate", "classes", "columns", "close", "predict_interval"):
        yield from members(f"model.{name}", getattr(Predictor, name))
    yield from (f"mptrain {command} {flag}" for command in COMMANDS for flag in flags(command))
    for name, kind in KINDS.items():
        yield from (f"layer {name} {key}" for key in kind.__struct_fields__)
        yield from (f"layer {name} {key} at {n}" for n, key in enumerate(kind.positional))
    yield from (f"preset {name}" for name in presets())


def test_no_public_name_is_lost_or_unlisted():
    assert set(public_names()) == set(LIST.read_text("utf-8").splitlines())


def append_new_names(path):
    new = set(public_names()) - set(path.read_text("utf-8").splitlines())
    with path.open("a", encoding="utf-8") as file:
        file.writelines(f"{name}\n" for name in sorted(new))


def test_listing_names_keeps_one_that_is_gone(tmp_path):
    path = tmp_path / "public.txt"
    path.write_text("mptrain.gone\nmptrain.load\n")
    append_new_names(path)
    lines = path.read_text("utf-8").splitlines()
    assert lines[:2] == ["mptrain.gone", "mptrain.load"]
    assert sorted(lines[1:]) == sorted(set(public_names()))


if __name__ == "__main__":
    append_new_names(LIST)
