"""Generated examples, and ways to run them through mptrain and through the real Vowpal Wabbit."""

import functools
import json
import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors import safe_open

from mptrain.cli.main import main
from mptrain.online.job import run_online
from mptrain.online.options import parse_options
from tests.processes import ROOT

NETWORK_FLAGS = {
    "--daemon",
    "--port",
    "--port_file",
    "--pid_file",
    "--foreground",
    "--num_children",
    "--sendto",
    "--span_server",
}
LABELS = {
    "real": lambda score: f"{score:.3f}",
    "sign": lambda score: "1" if score > 0 else "-1",
    "bit": lambda score: "1" if score > 0 else "0",
    "count": lambda score: str(int(abs(2 * score))),
    "class": lambda score: str(1 + int(abs(3 * score)) % 5),
}


@functools.cache
def examples(labels="sign", count=900, seed=0):
    """Lines that use all of the format, and fill several of the chunks that workers take."""
    draw = random.Random(seed)
    lines = []
    for number in range(count):
        users = [draw.randrange(12) for _ in range(draw.randint(1, 4))]
        words = [draw.randrange(300) for _ in range(draw.randint(0, 7))]
        size = draw.uniform(-2, 2)
        colour = draw.choice(["red", "green", "17"])
        bonus = 1 if colour == "red" else 0
        score = 0.7 * size + bonus + 0.4 * (users[0] % 3 - 1) + draw.gauss(-0.3, 0.3)
        header = LABELS[labels](score)
        if draw.random() < 0.2:
            header += f" {draw.choice([0, 0.5, 2, 3])}"
            if labels != "class" and draw.random() < 0.3:
                header += " 0.25"
        header = "" if draw.random() < 0.03 else header
        spaces = [
            "|user " + " ".join(f"u{user}" for user in users),
            f"|item:0.5 size:{size:.4f} colour:{colour} price:{draw.uniform(0, 3):.3e} none:0",
            "|text " + " ".join(f"{'word' * (word % 6)}{word}" for word in words),
            f"| :{draw.random():.2f} :0 :{draw.randint(-2, 2)}\tcafé",
            f"|url site{draw.randrange(9)}",
        ]
        spaces = draw.sample(spaces, draw.randint(4, 5))
        tag = draw.choice(["", "", f"id{number}", f"'id{number} "])
        lines.append(f"{header} {tag}{' '.join(spaces)}")
        if draw.random() < 0.01:
            lines.append("")
    return "\n".join(lines) + "\n"


def write(text, name="data"):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


def halves(labels, count=900):
    lines = examples(labels, count).splitlines(keepends=True)
    cut = count * 433 // 900
    return write("".join(lines[:cut]), "first"), write("".join(lines[cut:]), "second")


def learned(path):
    """All of a model's file but its history, which tells of the runs and not of the weights."""
    with safe_open(path, "numpy") as file:
        about = json.loads(file.metadata()["mptrain"])
        about.pop("history", None)
        return about, {name: file.get_tensor(name).tobytes() for name in file.keys()}  # noqa: SIM118


def judged(text, predictions):
    """For each labeled line: whether its label is 1, what `-p` has for it, and its importance."""
    rows = []
    lines = filter(None, text.splitlines())
    for line, answer in zip(lines, predictions.splitlines(), strict=True):
        numbers = [word for word in line.partition("|")[0].split() if "id" not in word]
        if numbers:
            rows.append([float(numbers[0]) > 0, float(answer.split()[0]), float([*numbers, 1][1])])
    return np.transpose(rows)


def vw(flags):
    """Run the oracle on a file; what it writes to `-p`."""
    from vowpalwabbit import Workspace

    words = shlex.split(flags)
    names = {word.partition("=")[0] for word in words}
    # Otherwise it would listen on every interface, or connect.
    assert "-d" in names and not names & NETWORK_FLAGS
    assert "--active" not in names or "--simulation" in names
    if "-i" in words and Path(model := words[words.index("-i") + 1]).is_file():
        assert b" --active" not in Path(model).read_bytes()[:4096]  # A model keeps that flag.
    Workspace(arg_list=[*words, "-p", "theirs"]).finish()
    return Path("theirs").read_bytes().decode(errors="replace")


def ours(flags, pool=None):
    """What mptrain writes to `-p`."""
    run_online(parse_options([*shlex.split(flags), "-p", "ours"]), pool)
    return Path("ours").read_bytes().decode(errors="replace")


def assert_as_vw(flags, pools, own=""):
    """The oracle's predictions, and the same bytes on every pool."""
    expected = vw(f"{flags} --quiet")
    found, *others = (ours(f"{flags} {own}", pool) for pool in pools)
    assert_close(found, expected)
    assert all(other == found for other in others)


def online(flags):
    """The command's exit status."""
    return main(["online", *shlex.split(flags)])


def refusal(flags, capsys):
    """The one line with which the command refuses to run."""
    capsys.readouterr()
    assert online(flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def numbers_and_words(text):
    numbers = []
    words = []
    for word in text.replace(":", " ").replace("@", " ").replace("\n", " $ ").split():
        try:
            numbers.append(float(word))
        except ValueError:
            words.append((len(numbers), word))
    return np.array(numbers), words


def assert_close(found, expected):
    """The same words in the same places, and numbers within 1e-4·max(1, |expected|)."""
    (found, found_words), (expected, words) = map(numbers_and_words, (found, expected))
    assert found_words == words
    assert len(found) == len(expected) > 0
    gaps = np.abs(found - expected) / np.maximum(1, np.abs(expected))
    worst = gaps.argmax()
    assert gaps[worst] <= 1e-4, f"number {worst} is {found[worst]}, not {expected[worst]}"


def start(flags, environment=(), before=":", **options):
    """The command as a process of its own, with pipes. A shell first does `before` in it."""
    command = [sys.executable, "-m", "mptrain", "online", *shlex.split(flags)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        ["sh", "-c", f'{before}; exec "$@"', "sh", *command],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | dict(environment),
        **pipes | options,
    )
