"""The public names, as a snapshot, so that no commit changes them unawares.

`python -m tests.test_public` rewrites `tests/stored/public.txt`. It keeps every layer's keys and
every preset, since stored models and configs use them.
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
        parameters = [
            own for own in inspect.signature(value).parameters.values() if own.name != "self"
        ]
        for place, each in enumerate(parameters):
            where = f" at {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else ""
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"{name}({each.name}{default}){where}"
    if inspect.isclass(value):
        for member, inner in vars(value).items():
            # scikit-learn generates the methods that route metadata.
            if not (member.startswith("_") or member.endswith("_request")):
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


def test_the_snapshot_has_the_public_names():
    assert set(public_names()) == set(LIST.read_text("utf-8").splitlines())


def write_snapshot(path):
    earlier = path.read_text("utf-8").splitlines()
    stored = {name for name in earlier if name.startswith(("layer ", "preset "))}
    path.write_text("".join(f"{name}\n" for name in sorted(stored.union(public_names()))), "utf-8")


def test_a_new_snapshot_keeps_what_stored_files_use(tmp_path):
    path = tmp_path / "public.txt"
    path.write_text("mptrain.gone\nlayer gone units\n")
    write_snapshot(path)
    assert set(path.read_text("utf-8").splitlines()) == {"layer gone units", *public_names()}


if __name__ == "__main__":
    write_snapshot(LIST)
