"""The text format: its oddities against the oracle, files as people save them, and warnings."""

import codecs
import gzip
import random
import re
import string
from pathlib import Path

import pytest

from tests.online.support import assert_close, examples, online, ours, vw, write

ODD_LINES = [
    "1\t|a x",
    "junk\t1 |a x",
    "7|a x",
    "1 tag |a x",
    "1 'tag |a x",
    "1 2 0.5 tag|a x",
    "1 2 3 4 |a x",
    "1-2 |a x",
    "1 -1 |a x",
    "+1 |a x:+2 y:1e+1 z:0x10 w:-",
    "1 |a x:nan y",
    "1 |a x:1.5abc y",
    "1 |a x:1:2 y",
    "1 |a x |:2 y",
    "1 |a x: 3 y: z",
    "1 |a x:red|b y",
    "1 |a:2 x:red y:3 :4",
    "1 |a 007 7 -7 4294967303 123456789012345678901234567890",
    "1 |7 8 |a|b y||  |c",
    "1 |a x x x:-1",
    "1 |a x:.5 y:5. z:1e-3 w:0.000000000000000000000001e24 v:123456789.123456789e-8",
    "1 |a \x01x x\x01 a\x02b é 日本 " + "long" * 40,
    "1 |a x:2|b y:3|c z",
    "1 |a x:",
    "1 |a x:e5 y:east z:NaN w:north v:Iowa u:é t::2",
    "1",
    "1 ",
    "|",
    "1 saved|a x",
]


@pytest.mark.parametrize("line", ODD_LINES)
def test_odd_lines_read_as_in_vw(line):
    probes = "|a x\n|a y\n|a 7\n|b y\n|c z\n| y\n"
    data = write(f"-2 |q r\n2 |q s\n{line}\n{probes}{line}\n{line}")
    assert_close(
        ours(f"-d {data} --sgd -l 0.002 --lenient"), vw(f"-d {data} --sgd -l 0.002 --quiet")
    )


@pytest.mark.parametrize("flags", ["", "--hash all", "--hash_seed 4000000000"])
def test_names_and_numbers_of_every_length_read_as_in_vw(flags):
    draw = random.Random(0)

    def word(letters, longest):
        return "".join(draw.choices(letters, k=draw.randint(1, longest)))

    def feature():
        name = word(draw.choice([string.digits, string.digits * 3 + "/a;", "aZé_-^"]), 36)
        whole = word(string.digits, 11)
        decimals = word(string.digits, 11)
        values = ["", f":{whole}", f":-{whole}.{decimals}", f":.{decimals}e-{word('01', 2)}"]
        return name + draw.choice(values)

    lines = [f"1 |{word('ab12', 20)} {' '.join(feature() for _ in range(9))}\n" for _ in range(200)]
    flags += f" -d {write(''.join(lines))} -b 22 --quiet -l 0 --readable_model"
    vw(f"{flags} their-model")
    ours(f"{flags} our-model")

    def scales(name):
        """A slot's scale is the largest value that it has seen."""
        rows = [row.replace(":", " ").split() for row in Path(name).read_text().splitlines()]
        return {row[0]: float(row[3]) for row in rows if len(row) == 4 and row[0].isdigit()}

    assert len(scales("our-model")) > 1500
    assert scales("our-model") == pytest.approx(scales("their-model"), rel=2e-5)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: text.replace(b"\n", b"\r\r\n"),
        lambda text: text.replace(b"\n", b"\r", 200).replace(b"\n", b"\r\n", 200),
        lambda text: re.sub(rb" (?=[^|\n]+\n)", b"\r", text),
        lambda text: codecs.BOM_UTF8 + text,
        lambda text: text.rstrip(b"\n"),
        lambda text: b"\n" + text.replace(b"\n", b"\n\n"),
        lambda text: text.replace(b"\n", b"  \n \t\n"),
        gzip.compress,
        lambda text: gzip.compress(text[:5000]) + gzip.compress(text[5000:]),
    ],
    ids=[
        "crlf",
        "cr",
        "cr crlf",
        "mixed",
        "cr inside",
        "bom",
        "no last newline",
        "empty lines",
        "spaces",
        "gzip",
        "joined gzip",
    ],
)
def test_other_ways_to_save_a_file_change_nothing(save, pools):
    expected = ours(f"-d {write(examples())}")
    assert ours(f"-d {write(save(examples().encode()))}", pools[1]) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (examples().encode("utf-16"), "UTF-16"),
        (gzip.compress(examples().encode())[:-100], "Compressed file ended"),
    ],
    ids=["utf-16", "cut gzip"],
)
def test_unreadable_files_are_refused_and_write_nothing(content, cause, capsys):
    assert online(f"-d {write(content)} -f model -p out -c") == 2
    assert cause in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("line", "flags", "words"),
    [
        ("1 |a x:1.5abc y", "", "line 3: 'x:1.5abc' is malformed; the rest of the line is dropped"),
        ("1 id7 |a x", "", "line 3: 'id7' should be a number"),
        ("1,5 |a x", "", "line 3: '1,5' is not a plain number"),
        ("7|a x", "", "line 3: '7' has no space after it"),
        ("1\t|a x", "", "line 3: a tab follows '1'"),
        ("1 3:0.5", "", "line 3: the line has no '|'"),
        ("1 |a x:1e30", "", "line 3: a value is infinite or beyond"),
        ("1 |a x:1e-30", "", "line 3: a value is nearer to 0"),
        ("2 |a x", "--loss_function logistic", "line 3: the label is outside the range"),
        ("7 |a x", "--oaa 3", "line 3: the label is not one of the classes"),
        ("1 |apple x |b y", "-q ab", "the namespaces 'a' and 'apple' start alike"),
    ],
)
def test_a_warning_names_the_line_and_the_cause(line, flags, words, capsys):
    data = write(f"1 |a x\n\n{line}\n")
    assert online(f"-d {data} {flags}") == 0
    (warning,) = (row for row in capsys.readouterr().err.splitlines() if "warning" in row)
    assert words in warning


def test_repeated_warnings_are_capped_and_counted(pools, caplog):
    lines = ["1 |a some words that fill the line"] * 5000
    lines[2000::100] = ["1 |a x:1z"] * 30
    ours("--passes 2 -d " + write("\n".join(lines)), pools[2])
    *first, count = (message for message in caplog.messages if "warning" in message)
    assert [row.split(":")[1] for row in first] == [
        f" data, line {2001 + 100 * n}" for n in range(5)
    ]
    assert "25 more lines" in count


def test_strict_parse_refuses_the_first_bad_line(capsys):
    data = write("1 |a x\n" * 9000 + "1 |a x:1z\n" * 9000)
    assert online(f"-d {data} --strict_parse --quiet --workers 2 -f model") == 2
    assert capsys.readouterr().err == "mptrain: data, line 9001: 'x:1z' is malformed\n"
    assert not Path("model").exists()


@pytest.mark.parametrize("text", ["", "|a x\n", "1 0 |a x\n"])
def test_a_run_that_learned_nothing_says_so(text, capsys):
    assert online(f"-d {write(text)}") == 0
    assert "nothing was learned" in capsys.readouterr().err
