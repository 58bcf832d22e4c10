"""Every line of a table's file is a row, the header, or counted as skipped."""

import bz2
import gzip
import logging
import lzma
import pickle

import pytest

from mptrain.data.load import load_dataset, load_like
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.formats import text_file
from mptrain.data.tables.source import open_table
from mptrain.errors import InputError
from tests.data.making import whole, write

BODY = [f"{n * 7 % 23}.5,{n % 5},{'up' if n % 3 else 'down'}" for n in range(30)]
INPUTS = ReadOptions(arrays=("x",))


def lines(*parts, separator=","):
    return "".join(f"{line}\n" for line in parts).replace(",", separator)


CLEAN = lines("depth,floor,way", *BODY)


@pytest.fixture
def learn(tmp_path):
    def learn(content, name="t.csv", target="way", **options):
        return load_dataset(write(tmp_path / name, content), ReadOptions(target=target, **options))

    return learn


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("Lifts\n\n" + CLEAN, "2 above the table; took line 3 for the header"),
        ("# made by a, b, c\n# in May\n" + CLEAN, "2 above the table"),
        ("site,north,2\nby,us,1\n\n" + CLEAN, "3 above the table"),
        ("Lifts, 2024\n" + CLEAN, "1 above the table"),
        (lines("depth,floor,way", *BODY[:9], "depth,floor,way", *BODY[9:]), "1 with the header"),
        (lines("depth,floor,way", *BODY[:9], "\ufeffdepth,floor,way", *BODY[9:]), "1 with the"),
        (lines("depth,floor,way", *BODY[:9], "Depth,FLOOR,Way", *BODY[9:]), "1 with the header"),
        (lines("depth,floor,way", *BODY[:9], '"depth",floor,"way"', *BODY[9:]), "1 with the"),
        (lines('"depth","floor","way"', *BODY[:9], "depth,floor,way", *BODY[9:]), "1 with the"),
        (lines("depth,floor,way", *BODY[:9], "", ",,", *BODY[9:]), "2 lines of"),
        (f"Here it is:\n```csv\n{CLEAN}```\nAsk for more.\n", "2 above the table, 2 below"),
        (
            lines(
                ",depth,floor,way,", ",---,:-:,---:,", *(f",{row}," for row in BODY), separator="|"
            ),
            "1 of Markdown",
        ),
        (lines("depth,floor,way", *(f'"r{n}",{row}' for n, row in enumerate(BODY))), "as R"),
        (lines("depth,floor,way", *(f"{n + 1},{row}" for n, row in enumerate(BODY))), "as R"),
        (
            lines(
                "depth,floor,way", *(f"g{n},{row}" for n, row in enumerate(BODY)), separator="\t"
            ),
            "as R",
        ),
        (lines("depth,floor,way", *(f"{row}," for row in BODY)), ""),
        (lines("depth,floor,way,", *BODY), ""),
    ],
    ids=lambda value: value[:16],
)
def test_lines_that_are_no_rows_are_counted(content, notice, learn, caplog):
    assert learn(content).fingerprint == learn(CLEAN).fingerprint
    assert notice in caplog.text


@pytest.mark.parametrize("target", ["3", "up", "14.5"])
def test_a_cell_that_equals_the_target_makes_no_header(target, learn):
    with pytest.raises(InputError, match=f"no column '{target}'.*it has 'depth', 'floor', 'way'"):
        learn(CLEAN, target=target)


def test_a_text_that_equals_the_target_makes_no_header(learn):
    with pytest.raises(InputError, match="no column 'ann'"):
        learn(lines("town,who", "Oslo,bo", "Rome,ann", "Bern,cy", "Oslo,di"), target="ann")


@pytest.mark.parametrize("options", [{"target": "down"}, {"target": "3"}, {"target_kind": "none"}])
def test_a_file_without_a_header_says_so(options, learn):
    with pytest.raises(InputError, match=r"no header: line 1 .* --no-header.*--header-line 1"):
        learn(lines(*BODY), **{"target": None, **options})


def test_numbers_may_be_names(learn):
    assert len(learn(lines("400.5,401,way", *BODY))) == 30
    assert len(learn(lines("0,1", *(f"{n % 7},{n % 2}" for n in range(30))), target="1")) == 30
    assert len(learn(lines("2019,2018,up", *BODY), target="up", header_line=1)) == 30
    assert len(learn(lines("2019,2020,kind", *BODY), target="2019")) == 30


def test_a_header_of_two_lines(learn):
    columns = learn("size,size,use\n" + CLEAN).preprocessing.table.columns
    assert [column.name for column in columns] == ["size.depth", "size.floor"]
    assert learn("size,size,use\n" + CLEAN, header_line=2).fingerprint == learn(CLEAN).fingerprint


def test_without_a_header_every_full_line_is_a_row(learn):
    body = [f"{n % 7},5;{n % 3},25;1,5;{n},75" for n in range(20)]
    data = learn("\n".join([";;;9,5", *body]), target="4", no_header=True)
    assert (len(data), data.preprocessing.target_kind) == (21, "numbers")
    assert learn("\n".join(body), target="4", no_header=True).preprocessing.target_kind == "numbers"


def test_a_model_remembers_that_its_file_had_no_header(learn, tmp_path):
    moved = [",".join(reversed(row.split(","))) for row in BODY]
    data = learn(lines(*moved), target="1", no_header=True)
    assert [column.name for column in data.preprocessing.table.columns] == ["2", "3"]
    for rows in (moved, [row.partition(",")[2] for row in moved]):
        found = load_like(write(tmp_path / "new.csv", lines(*rows)), data.preprocessing, INPUTS)
        assert whole(found).tolist() == whole(data).tolist()
    with pytest.raises(InputError, match="4 columns and no names"):
        load_like(write(tmp_path / "new.csv", "1,2,3,4\n"), data.preprocessing, INPUTS)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_stray_quotes_take_in_no_rows(separator, tmp_path, caplog):
    notes = ["plain"] * 12
    notes[2] = '"Best of'
    notes[9] = 'a 12"'
    text = lines("size,note,way", *(f"{n}.5,{note},up" for n, note in enumerate(notes)))
    table = open_table(write(tmp_path / "t", text.replace(",", separator)), [], ReadOptions())
    distinct, codes = table.texts(1)
    assert [distinct[code] for code in codes] == notes
    assert "line 4 of" in caplog.text


def test_predict_gets_a_row_for_each_row(learn, tmp_path):
    record = learn(CLEAN).preprocessing
    path = write(
        tmp_path / "new.csv", lines("depth,floor", ",", "1.5,2", "", '"",""', "2.5,1", ",")
    )
    assert len(load_like(path, record, INPUTS)) == 5
    record = learn(CLEAN, drop="floor").preprocessing
    assert len(load_like(write(path, 'depth\n1.5\n\n""\n2.5\n\n\n'), record, INPUTS)) == 4


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "mac-roman", "utf-32"])
def test_encodings(encoding, learn):
    content = CLEAN.replace("down", "étage").encode(encoding)
    assert learn(content, encoding=encoding).preprocessing.labels["y"] == ("up", "étage")
    with pytest.raises(InputError, match=r"not UTF-8 text.* line [12]\b.*--encoding"):
        learn(content)


def test_a_header_that_comes_again_in_another_order_is_refused(learn):
    with pytest.raises(InputError, match="line 32 has the header again, with its columns in"):
        learn(CLEAN + lines("floor,depth,way", "3,7.5,up"))


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding(encoding, learn):
    with pytest.raises(InputError, match=f"--encoding cannot be '{encoding}'"):
        learn(CLEAN, encoding=encoding)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("% lifts\n\n@RELATION lifts\n@attribute way {up,down}\n@data\nup\n", "an ARFF file"),
        ("0 3:1 17:0.25\n1 2:1e-3\n", "LIBSVM.*' |'"),
        ("2 qid:1 1:0.5 # a note\n", "LIBSVM"),
        ("1 |f depth:2.5\n", "Vowpal Wabbit"),
        ('{"depth": 1, "way": "up"}\n', "JSON"),
        ("<!DOCTYPE html>\n<table>", "HTML"),
        (bz2.compress(b"depth,way\n"), "a bzip2 file"),
        (lzma.compress(b"depth,way\n"), "an xz file"),
        (gzip.compress(b"depth,way\n", mtime=0), "end its name in .gz"),
        (pickle.dumps({"depth": [1]}, 5), "a pickle"),
        (b"PK\x03\x04\x14\0", "zip archive or a workbook"),
    ],
)
@pytest.mark.parametrize("target", ["way", None])
def test_another_format_is_named(content, cause, target, learn):
    with pytest.raises(InputError, match=cause):
        learn(content, "lifts.dat", target)


@pytest.mark.parametrize(
    ("separator", "name"), [(" ", "spaces"), ("   ", "spaces"), ("::", "'::'")]
)
def test_another_separator_is_named(separator, name, learn):
    with pytest.raises(InputError, match=f"separated by {name}"):
        learn(CLEAN.replace(",", separator))


def test_the_limit_on_a_line_counts_bytes(learn):
    room = text_file.MAX_LINE_BYTES - len("1.5,1,")
    assert len(learn(f"{CLEAN}1.5,1,{'é' * (room // 2)}\n")) == 31
    with pytest.raises(InputError, match="line of over 2,000,000 bytes"):
        learn(f"{CLEAN}1.5,1,{'é' * (room // 2)}e\n")


def test_too_many_columns_are_refused_before_the_rest_is_read(learn):
    row = ",".join(["12345"] * 20_001) + "\n"
    with pytest.raises(InputError, match="20,001 columns; the limit is 10,000"):
        learn((row * 20).encode() + b"\xff")


def test_a_clean_file_gets_no_warning(learn, caplog):
    learn(CLEAN)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
