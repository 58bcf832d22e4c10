"""The parser's window and the learner's groups of slots, against the slow path and the oracle."""

import itertools
import platform
import random
import string
from pathlib import Path

import numpy as np
import pytest

from mptrain import OnlineLearner
from mptrain.online import layout, pipeline
from mptrain.runtime.cache import load_kernel
from mptrain.runtime.segment import SLACK, move_to_huge_pages
from tests.online.support import (
    assert_as_vw,
    assert_close,
    examples,
    learned,
    ours,
    start,
    vw,
    write,
)

DIGITS = string.digits.encode()
# Names may hold all of these. The last are the neighbours of the bytes that the window looks for.
ALPHABETS = [
    DIGITS,
    string.ascii_letters.encode(),
    DIGITS * 9 + b"e.-",
    bytes(set(range(256)) - set(b" \t\r\n:|")),
    DIGITS + b"\x1f!/;{}\x7f\x80\xa0\xb0\xba\xfc",
]


def word(draw, letters, length):
    return bytes(draw.choices(letters, k=length))


def features(draw):
    """Names and values that end at every place up to past two windows."""
    found = []
    for letters, length, digits in itertools.product(ALPHABETS, range(1, 68), range(11)):
        whole = word(draw, DIGITS, digits)
        decimals = b"." + word(draw, DIGITS, draw.randrange(11))
        value = draw.choice([b"", b"-"]) + whole + draw.choice([b"", b"", decimals, b"e-3"])
        found.append(word(draw, letters, length) + (b":" + value if digits else b""))
    draw.shuffle(found)
    return found


def parsed(text, hash_all, after=b"\n"):
    """The parser's words, and where it found each name."""
    syntax = np.zeros(layout.SYNTAX.itemsize, np.uint8)
    layout.Record(syntax, layout.SYNTAX).hash_all = hash_all
    chunk = np.zeros(1, layout.CHUNK)
    chunk["end"] = len(text)
    out, spans = np.zeros((2, 16 * len(text)), np.int32)
    size = load_kernel(pipeline.KERNELS["parse"])(
        syntax=syntax,
        source=np.frombuffer(text + after * SLACK, np.uint8),
        chunk=chunk.view(np.int64),
        out=out,
        room=len(out),
        spans=spans,
    )
    assert size > 0
    return out[:size].tolist(), spans[:size].tolist()


@pytest.mark.parametrize("hash_all", [False, True])
def test_plain_tokens_read_as_the_slow_path_reads_them(hash_all):
    """No token that ends with a tab is plain."""
    draw = random.Random(0)
    tokens = features(draw)
    tokens += [token + draw.choice([b":nan", b":red", b":1x", b":2|b", b"|b"]) for token in tokens]
    for token in tokens:
        namespace = word(draw, draw.choice(ALPHABETS), draw.randint(1, 40))
        namespace += draw.choice([b"", b":0.5"])
        slow = parsed(b"1 |" + b"\t".join([namespace, token, token, b"\n"]), hash_all)
        line = b"1 |" + b" ".join([namespace, token, token])
        assert parsed(line + b" \n", hash_all) == slow, line
        # The window reaches past the last line, into whatever the buffer has there.
        assert parsed(line + b"\n", hash_all, draw.choice([b"7", b":", b" ", b"x"])) == slow, line


def test_all_that_looks_like_a_short_number_reads_as_the_slow_path_reads_it():
    values = [bytes(each) for size in range(6) for each in itertools.product(b"07-.e", repeat=size)]
    lines = [b"1 |a x:%s y\n" % value for value in values[1:]]
    text = b"".join(lines)
    assert parsed(text, False) == parsed(text.replace(b" y", b"\ty"), False)


def test_decimals_of_every_length_are_those_of_python():
    draw = random.Random(0)
    shapes = itertools.product(range(1, 30, 3), [b"", b"-"], range(1, 10), range(10))
    for length, sign, digits, decimals in shapes:
        value = b"%s%s.%s" % (sign, word(draw, b"123456789", digits), word(draw, DIGITS, decimals))
        words, _ = parsed(b"|a %s:%s\n" % (b"x" * length, value), False)
        assert np.int32(words[-1]).view(np.float32) == np.float32(float(value)), value


@pytest.mark.parametrize("flags", ["", "--hash all"])
def test_long_names_and_odd_bytes_read_as_in_vw(flags):
    def scales(name):
        """A slot's scale is the largest value that it has seen."""
        rows = [row.replace(":", " ").split() for row in Path(name).read_text().splitlines()]
        return {row[0]: float(row[3]) for row in rows if len(row) == 4 and row[0].isdigit()}

    tokens = features(random.Random(1))
    lines = [b"1 |a " + b" ".join(tokens[at : at + 5]) for at in range(0, len(tokens), 5)]
    data = write(b"\n".join(lines))
    flags += f" -d {data} -b 20 --quiet -l 0 --readable_model"
    vw(f"{flags} their-model")
    ours(f"{flags} our-model")
    assert len(scales("our-model")) > 3000
    assert scales("our-model") == pytest.approx(scales("their-model"), rel=2e-5)


def test_where_a_batch_ends_changes_nothing(pools, monkeypatch):
    """Each buffer is full, so that its last window reaches past its end."""
    lines = [f"{n % 2} |a {n % 7:08} x:{n % 9 + 1}\n" for n in range(300)]
    data = write("".join(lines).rstrip())
    expected = ours(f"-d {data}")
    for spare, pool in zip(range(len(lines[0]) + 1), itertools.cycle(pools[:2])):
        monkeypatch.setattr(pipeline, "BATCH_BYTES", 50 * len(lines[0]) + spare)
        assert ours(f"-d {data}", pool) == expected


def test_the_table_moves_to_huge_pages_once_it_is_busy(monkeypatch):
    moves = []

    def move(table):
        before = table.copy()
        move_to_huge_pages(table)
        moves.append(before.any() and np.array_equal(table, before))

    monkeypatch.setattr(pipeline, "move_to_huge_pages", move)
    learner = OnlineLearner("-b 20 -q aa")
    line = f"1 |a {' '.join(map(str, range(60)))}"
    for expected in ([], [], [True], [True]):
        learner.learn([line] * 300)
        assert moves == expected


def repeating_lines(names):
    """Lines of every width up to several groups, and some wide ones, from so many names."""
    draw = random.Random(names)
    lines = []
    for width in draw.sample([*range(34), *range(124, 132)] * 4, 168):
        tokens = (f"{draw.randrange(names)}:{draw.lognormvariate(0, 1):.3f}" for _ in range(width))
        lines.append(f"{draw.choice([-1, 1])} |a {' '.join(tokens)}\n")
    return "".join(lines)


@pytest.mark.parametrize("names", [1, 3, 12, 60, 5000])
@pytest.mark.parametrize("flags", ["", "--loss_function logistic --noconstant"])
def test_repeated_slots_are_updated_in_turn_as_in_vw(names, flags, pools):
    def rows(name):
        return "\n".join(row for row in Path(name).read_text().splitlines() if row[0].isdigit())

    flags += f" -d {write(repeating_lines(names))} -l 0.05"
    assert_as_vw(flags, pools)
    vw(f"{flags} --quiet --readable_model their-model")
    ours(f"{flags} --readable_model our-model")
    assert_close(rows("our-model"), rows("their-model"))


def test_each_two_places_of_a_group_may_share_a_slot():
    lines = []
    for number, (first, second) in enumerate(itertools.combinations(range(11), 2)):
        names = [first if place == second else place for place in range(11)]
        tokens = (f"{11 * number + name}:{place + 1}" for place, name in enumerate(names))
        lines.append(f"{number % 3 + 1} |a {' '.join(tokens)}\n")
    flags = f"-d {write(''.join(lines * 2))} --noconstant --quiet"
    assert_close(ours(flags), vw(flags))


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it compiles for an x86 CPU")
def test_the_width_of_vectors_changes_no_bit():
    odd = b"".join(b"1 |t " + token + b"\n" for token in features(random.Random(2)))
    data = write((examples() + repeating_lines(12)).encode() + odd)
    flags = f"-d {data} --loss_function logistic -q ut -q aa -b 12 --quiet --workers 1"
    narrow = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"}
    with start(f"{flags} -f narrow -p -", narrow) as process:
        printed, log = process.communicate()
    assert process.returncode == 0, log
    assert printed.decode() == ours(f"{flags} -f model")
    assert learned("narrow") == learned("model")
