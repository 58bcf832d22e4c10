"""Input from which a useless model could be learned is read rightly, or refused with its cause."""

import bz2
import io
import json
import lzma
import os
import random
import re
from pathlib import Path

import duckdb
import pytest

from mptrain import OnlineLearner
from mptrain.errors import InputError
from mptrain.online.io.batch import BatchBuffer
from mptrain.online.io.source import Text
from tests.online.support import assert_close, examples, online, ours, refusal, vw, write

LOGISTIC = "--loss_function logistic"


def lines(pattern, count=60, labels=(-1, 1)):
    draw = random.Random(0)
    return "".join(pattern.format(draw.choice(labels), n % 7) + "\n" for n in range(count))


@pytest.mark.parametrize(
    "flags",
    [
        LOGISTIC,
        "--loss_function hinge",
        "--binary",
        f"{LOGISTIC} --ftrl",
        f"{LOGISTIC} --coin --binary",
        f"{LOGISTIC} --active --simulation --mellowness 0.01",
    ],
)
def test_0_is_the_negative_class(flags):
    expected = vw(f"-d {write(examples('sign', 300))} {flags} --quiet")
    assert_close(ours(f"-d {write(examples('bit', 300))} {flags}"), expected)


def test_a_rare_click_gets_its_rate_from_the_learner_too():
    learner = OnlineLearner(f"{LOGISTIC} --link logistic")
    learner.learn(lines("{} |a x", 4000, [1] + [0] * 24).splitlines())
    assert learner.predict("|a x") == pytest.approx(0.04, abs=0.015)


def test_a_cache_keeps_the_label_0_for_other_losses(pools):
    expected = ours(f"-d {write(examples('bit'))}")
    ours(f"-d data {LOGISTIC} -c --hogwild", pools[1])
    assert ours("-d data -c") == expected


@pytest.mark.parametrize("link", ["logistic", "poisson", "glf1"])
def test_binary_gives_the_class_under_any_link(link):
    flags = f"-d {write(examples('sign', 300))} --quiet"
    expected = vw(f"{flags} {LOGISTIC} --binary -f plain")
    assert ours(f"{flags} {LOGISTIC} --binary --link {link} --vw_model linked") == expected
    assert vw(f"{flags} -t -i linked") == vw(f"{flags} -t -i plain")


MISREAD = {
    "no space": (lines("{}|a x{}"), "", "has no space after it"),
    "no space, regression": (lines("{}|a x{}", labels=(2.5, 7)), "", "has no space after it"),
    "one label without a space": (lines("{} |a x{}") + "1|a x\n", "", "line 61: '1' has no space"),
    "libsvm": (lines("{} {}:0.5 9:1"), "", "LIBSVM"),
    "libsvm, classes": (lines("{} {}:0.5", labels=(1, 2)), "--oaa 2", "LIBSVM"),
    "csv": ("y,x\n" + lines("{},{}"), "", "CSV"),
    "csv, classes": ("y,x\n" + lines("{},{}"), "--oaa 2", "CSV"),
    "one row of csv": ("1,2\n", "", "CSV"),
    "tsv": (lines("{}\t{}\tred"), "", "table"),
    "json": (json.dumps({"_label": 1, "a": {"x": 1}}) + "\n", "", "no '|'"),
    "a bandit": ("0:1:0.5 | a\n | b\n | c\n\n" * 2, "", "needs --cb_explore_adf"),
    "fasttext": (lines("__label__{} word{}"), "", "no '|'"),
    "a tenth is csv": (lines("{} |a x{}", 900) + lines("{},{}", 100), "", "line 901"),
    "a save line follows": (lines("{} |a x{}", 2) + lines("{},{}") + "save|\n", "", "CSV"),
    "tab": (lines("{}\t|a x{}"), "", "a tab follows"),
    "names": (lines("{} |a x{}", labels=("ham", "spam")), LOGISTIC, "should be a number"),
    "decimal comma": (lines("{},5 |a x{}"), "", "not a plain number"),
    "decimal comma in values": (lines("{} |a x:{},5"), "", "is malformed"),
    "a bare id": (lines("{} id{} |a x"), "", "'id0' should be a number"),
    "1 and 2": (lines("{} |a x{}", labels=(1, 2)), LOGISTIC, "outside the range"),
    "three labels": (lines("{} |a x{}", labels=(-1, 0, 1)), LOGISTIC, "both 0 and negative"),
    "rates": (lines("{} |a x{}", labels=(0, 0.2, 1)), LOGISTIC, "2p-1"),
    "too many classes": (lines("{} |a x{}", labels=(1, 2, 3)), "--oaa 2", "not one of the"),
    "sorted": ("1 |a x\n" * 50 + "-1 |a y\n" * 50, LOGISTIC, "shuffle the lines"),
}


@pytest.mark.parametrize("name", MISREAD)
def test_a_misread_file_is_refused_and_nothing_is_written(name, capsys):
    text, flags, cause = MISREAD[name]
    flags += f" -d {write(text)} -f model -p out -c --passes 2 --holdout_off --quiet"
    assert cause in refusal(flags, capsys)
    assert os.listdir() == ["data"]


@pytest.mark.parametrize("name", ["a tenth is csv", "names", "three labels", "sorted"])
def test_lenient_goes_on(name):
    text, flags, _ = MISREAD[name]
    assert online(f"-d {write(text)} {flags} -f model --lenient") == 0


def test_files_that_are_no_text_are_named(capsys):
    with duckdb.connect() as database:
        database.execute("COPY (SELECT * FROM range(99)) TO 'table' (FORMAT parquet)")
    text = examples(count=50)
    causes = {
        Path("table").read_bytes(): "Parquet",
        bz2.compress(text.encode()): "compressed",
        lzma.compress(text.encode()): "compressed",
        text.encode("utf-16-le"): "--lenient",
        random.Random(0).randbytes(9999): "--lenient",
    }
    for content, cause in causes.items():
        assert cause in refusal(f"-d {write(content)} -f model --quiet", capsys)
    assert not Path("model").exists()


def test_a_long_file_is_refused_before_its_end(capsys):
    write("1 3:0.5 7:2 9:1\n" * 2**21)
    line = refusal("-d data --quiet --workers 1", capsys)
    assert int(re.search(r"\(([\d,]+) such", line)[1].replace(",", "")) < 2**21


def test_predicting_takes_numbers_as_tags_and_any_label_but_no_table(capsys):
    ours(f"-d {write(lines('{} |a x{}'))} {LOGISTIC} -f model")
    for flags in ("-t", ""):
        write("0|a x1\n1|a x2\n2|a x3\n")
        assert online(f"-d data -i model {flags} -p out") == 0
        assert [row.split()[1] for row in Path("out").read_text().splitlines()] == ["0", "1", "2"]
        assert "warning" not in capsys.readouterr().err
    assert online(f"-d {write(lines('9 |a x{1}'))} -i model -t") == 0
    assert "CSV" in refusal(f"-d {write(lines('{},{}'))} -i model -t --quiet", capsys)


def test_quiet_shows_warnings(capsys):
    write("1 |a x\n1 |a y\n1 |a x:1z\n")
    assert online("-d data --quiet") == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert "line 3: 'x:1z' is malformed" in line


@pytest.mark.parametrize("line", ["1|a x", "3.5|a x", "1 3:0.5", "1,2", "ham |a x", "2 |a x"])
def test_the_learner_refuses_a_line_that_it_would_misread(line):
    learner = OnlineLearner(LOGISTIC)
    with pytest.raises(InputError, match="line 1"):
        learner.learn(line)
    assert learner.predict("1|a x") == 0


def test_the_learner_gives_one_prediction_for_each_line():
    learner = OnlineLearner()
    learner.learn("1 |a x y\r")
    assert len(set(learner.predict(["|a x y", "|a x\ry", "|a x y\r", "|a x y\r\n"]))) == 1
    with pytest.raises(InputError, match="line break"):
        learner.learn("1 |a x\r-1 |a y")


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
def test_line_ends_do_not_depend_on_where_a_batch_ends(end):
    rows = [b"1 |a " + b"x" * (n % 5) for n in range(40)]
    for size in range(16, 40):
        source = Text(io.BytesIO(end.join(rows)))
        buffer = BatchBuffer(size, [], shared=False)
        found = b""
        while source.fill(buffer, wait=True):
            found += buffer.text[: buffer.chunks["end"][buffer.batch.chunks - 1]]
        assert found.splitlines() == rows and found.count(b"\n") == len(rows)
