"""Seeded garbage: through the parser with bounds checks on, and through the whole learner."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from mptrain.errors import InputError
from mptrain.online import layout
from mptrain.online.pipeline import KERNELS
from mptrain.runtime.cache import load_kernel
from tests.online.support import examples, ours, write
from tests.processes import calling, run_python

PIECES = [
    *(bytes([byte]) for byte in b"|||:::   \t\r\n'-+.eE0123456789ax\0\x01\x7f\xff"),
    b"nan",
    b"inf",
    b"-inf",
    b"1e38",
    b"1e-38",
    b"1e19",
    b"1e-45",
    b"1e999999999999",
    b"0x1p",
    b"9" * 25,
    b"name" * 9,
    b"nan(",
    b"\n1 ",
    b"\n-1 1e30 ",
    b"\n1e30 ",
    b" |a",
    b" |b:1e15 ",
]


def garbage(draw, pieces):
    """Random pieces of the syntax, or a real line with some dropped in."""
    if draw.random() < 0.5:
        return b"".join(draw.choices(PIECES, k=draw.randint(0, pieces))) + b"\n"
    text = bytearray(draw.choice(examples(count=50).encode().splitlines()))
    for _ in range(draw.randint(1, 6)):
        at = draw.randint(0, len(text))
        text[at : at + draw.randint(0, 3)] = draw.choice(PIECES)
    return bytes(text) + b"\n"


def fuzz_parser():
    parse, verify = (load_kernel(KERNELS[name]) for name in ("parse", "verify"))
    draw = random.Random(0)
    guard = 0x5A5A5A5A
    parsed = 0
    syntax = np.zeros(layout.SYNTAX.itemsize, np.uint8)
    chunk = np.zeros(1, layout.CHUNK)
    rules = layout.Record(syntax, layout.SYNTAX)
    rules.watched[:] = 1

    def run(text, room, after):
        source = np.frombuffer(text + after, np.uint8)
        chunk["end"] = len(text)
        out, spans = np.full((2, room + 16), guard, np.int32)
        place = chunk.view(np.int64)
        size = parse(syntax=syntax, source=source, chunk=place, out=out, room=room, spans=spans)
        assert size <= room and (out[room:] == guard).all() and (spans[room:] == guard).all()
        return out[:size] if size >= 0 else None

    with pytest.raises(RuntimeError):  # The checks are on: it runs off a line with no end.
        run(b"1", 99, b"1" * 99)
    for _ in range(30_000):
        text = garbage(draw, 30)
        rules.hash_all = draw.random() < 0.2
        words = run(text, draw.choice([draw.randrange(80), 999]), draw.choice(PIECES) * 32)
        if words is not None:
            parsed += 1
            assert chunk["lines"] == text.count(b"\n"), text
            assert np.array_equal(words, run(text, 999, b"\n" * 32)), text
            assert verify(chunk=chunk.view(np.int64), examples=words, size=len(words)) > 0, text
            words[draw.randrange(len(words))] = draw.choice([-1, 0, 1, 300, 2**31 - 1, -(2**31)])
            verify(chunk=chunk.view(np.int64), examples=words, size=len(words))
    assert parsed > 15_000


@pytest.mark.slow
def test_the_parser_stays_in_bounds():
    fuzzed = run_python(*calling(fuzz_parser), env={"NUMBA_BOUNDSCHECK": 1})
    assert fuzzed.returncode == 0, fuzzed.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "-q :: --ngram 2 --passes 2",
        "--sgd --l1 0.01 --l2 0.1",
        "--loss_function logistic --cubic aab --delay 3 --shard-features 5",
        "--loss_function poisson --link poisson --normalized --power_t 0.1",
        "--loss_function hinge --adaptive --active --simulation",
        "--loss_function quantile --invariant -b 3 --invert_hash names",
    ],
)
def test_garbage_leaves_the_model_finite_on_any_pool(flags, pools):
    draw = random.Random(flags)
    data = write(b"".join(garbage(draw, 60) for _ in range(2000)))
    found, *others = (ours(f"-d {data} -f model --lenient {flags}", pool) for pool in pools)
    assert all(other == found for other in others)
    assert np.isfinite([float(line.split(" ")[0]) for line in found.split("\n")[:-1]]).all()
    rows = load_file("model")["rows"]
    assert rows[:, 0].any() and np.isfinite(rows).all()


def test_a_damaged_cache_is_refused_or_learned_from():
    flags = f"-d {write(examples(count=40))} -c -q ui"
    draw = random.Random(0)
    refused = 0
    ours(flags)
    whole = Path("data.cache").read_bytes()
    start = whole.index(b"\n") + 1
    for _ in range(150):
        cache = bytearray(whole)
        for _ in range(4):
            cache[draw.randrange(start, len(cache))] = draw.choice([0, 1, 127, 128, 255])
        write(
            cache[: draw.choice([None, None, None, draw.randrange(start, len(cache))])],
            "data.cache",
        )
        try:
            ours(flags)
        except InputError as error:
            assert "damaged" in str(error)
            refused += 1
    assert 50 < refused < 150


@pytest.mark.parametrize("rate", [1e9, 1e19, 1e30, 1e37])
def test_no_step_overflows_a_weight(rate):
    """Tiny values and gradients give a slot the largest rate. Only a finite model is saved."""
    sizes = [1e-30, 2e-19, 1e-10, 1, 1e19]
    lines = [
        f"{label} |{name} a:{size} b:{-size} c:{size} d:{size} e:{size}\n"
        for name, (label, size) in enumerate(itertools.product([1e-9, 1, 1e9], sizes))
    ]
    flags = f"--adaptive --normalized --noconstant -l {rate} -f model"
    assert len(ours(f"-d {write(''.join(lines * 2))} {flags}").splitlines()) == 2 * len(lines)
    assert Path("model").exists()


@pytest.mark.parametrize("place", [0, 9, 36])
@pytest.mark.parametrize(
    ("value", "warning"),
    [(-1.9e19, "beyond"), (-1.7e19, None), (-1.2e-19, None), (-1e-19, "nearer to 0")],
)
def test_an_extreme_value_is_found_anywhere_in_a_line(place, value, warning, caplog):
    features = " ".join(f"f{n}:{value if n == place else -2}" for n in range(37))
    ours(f"-d {write(f'1 |a {features}')} --lenient")
    for words in ("beyond", "nearer to 0"):
        assert (words in caplog.text) == (words == warning)
