"""Flags and labels that could give a wrong model, or lose a file, without a word."""

import os
import random
from pathlib import Path

import pytest

from tests.online.support import assert_close, examples, online, ours, vw, write


@pytest.mark.parametrize("label", ["card_arrival", "two words", "2nd", "2:x", "1,2", "nan"])
@pytest.mark.parametrize("flags", ["", "-t", "--passes 2 -c"])
def test_a_class_name_is_refused(label, flags, capsys):
    data = write(f"1 |a x\n{label} |a y\n")
    assert online(f"-d {data} --oaa 3 -f model --quiet {flags}") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "line 2: the class is not a whole number" in line and repr(label.split()[0]) in line
    assert os.listdir() == ["data"]


def test_a_cost_is_no_class(capsys):
    data = write("1 |a x\n2:0.5 |a y\n")
    assert online(f"-d {data} --oaa 3 -f model --quiet") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "line 2: '2:0.5'" in line and "--csoaa" in line


def test_a_cache_remembers_class_names(capsys):
    assert online("-c --lenient -d " + write("cat |a x\n")) == 0
    assert online("-c -d data --oaa 3") == 2
    assert "line 1: the class is not a whole number" in capsys.readouterr().err


@pytest.mark.parametrize("first", [0, 1, 3])
@pytest.mark.parametrize("stray", [7, 4, 3, 0, -1, -2])
def test_a_label_that_is_no_class_is_learned_as_in_vw(first, stray):
    labels = [first, stray, 2, stray, 1, stray, ""]
    data = write("".join(f"{label} |a x{label}\n" for label in labels))
    weights = []
    for run in (ours, vw):
        run(f"-d {data} --oaa 3 --readable_model text --predict_only_model --quiet")
        weights.append(Path("text").read_text().partition("\n:0\n")[2])
    assert_close(*weights)


@pytest.mark.parametrize("flag", ["--readable_model", "--invert_hash"])
@pytest.mark.parametrize("more", ["", "--predict_only_model"])
def test_classes_from_zero_stay_so_in_the_text_form(flag, more):
    data = write("0 |a x\n1 |a y\n2 |a z\n" * 5)
    ours(f"-d {data} --oaa 3 {flag} text {more}")
    assert ours("-i text -t -d " + write("|a x\n|a y\n|a z\n")) == "0\n1\n2\n"


def test_indexing_is_that_of_vw(capsys):
    flags = "--oaa 3 --indexing 0 --quiet -d " + write("2 |a z\n1 |a y\n" * 3 + "0 |a x\n")
    assert ours(flags) == vw(f"{flags} --readable_model text -f model")
    write("|a y\n|a z\n")
    assert ours("-d data -t -i text") == vw("-d data -t -i model --quiet") == "1\n2\n"
    assert online("-d data -i text --indexing 1") == 2
    assert "the classes of text start at 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "warns"),
    [
        ("-l 0.1 -l 2", True),
        ("--learning_rate 0.1 -l 2 -l 3", True),
        ("--power_t 0.3 --power_t 0", True),
        ("-l 0.1 -l 1e-1 --adaptive --adaptive -q ui -q ut", False),
    ],
)
def test_a_repeated_flag_keeps_its_first_value(flags, warns, caplog):
    flags += f" -d {write(examples('real', 100))}"
    assert_close(ours(flags), vw(f"{flags} --quiet"))
    assert ("is repeated" in caplog.text) == warns


def test_a_link_turns_a_binary_models_answers_into_probabilities():
    data = write("1 |w good\n-1 |w bad\n" * 3)
    ours(f"-d {data} --loss_function logistic --binary -f binary")
    vw(f"-d {data} --loss_function logistic -f plain --quiet")
    expected = vw(f"-d {data} -i plain -t --link logistic --quiet")
    assert_close(ours(f"-d {data} -i binary -t --link logistic"), expected)
    assert ours(f"-d {data} -i binary -t") == "1\n-1\n" * 3


@pytest.mark.parametrize(
    ("counts", "flags"),
    [
        (dict.fromkeys(range(1, 71), 40), "--oaa 70"),
        ({-1: 300, 1: 300}, "--loss_function logistic --passes 2"),
        ({-1: 20_000, 1: 30}, "--loss_function logistic"),
        (dict.fromkeys((1, 2.5, 4, 5), 50), ""),
    ],
)
def test_sorted_labels_get_a_warning_and_shuffled_ones_none(counts, flags, caplog):
    lines = [f"{label} |a x\n" for label, count in counts.items() for _ in range(count)]
    ours(f"-d {write(''.join(lines))} -t {flags}")
    ours(f"-d {write(''.join(random.Random(0).sample(lines, len(lines))))} {flags}")
    assert "long runs" not in caplog.text
    ours(f"-d {write(''.join(lines))} {flags}")
    assert caplog.text.count("data has long runs of one label") == 1


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("flag", ["-p", "-r", "-f", "--readable_model", "--invert_hash"])
def test_no_output_replaces_the_data(flag, link, capsys):
    link(write("1 |a x\n"), "other")
    assert online(f"-d data {flag} other") == 2
    assert f"{flag} would write other, which is the file of --data" in capsys.readouterr().err
    assert Path("other").read_text() == "1 |a x\n"


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("-i model -f model", 0),
        ("-i text --readable_model text", 0),
        ("-i model -p model", 2),
        ("-i model --cache_file model -k", 2),
        ("-i model --readable_model model", 2),
        ("-i text -f text", 2),
    ],
)
def test_a_model_is_replaced_only_by_its_own_update(flags, status, capsys):
    ours("-f model --readable_model text -d " + write("1 |a x\n"))
    model = Path(flags.split()[1])
    before = model.read_bytes()
    assert online(f"-d data {flags}") == status
    assert ("which is the file of -i" in capsys.readouterr().err) == (status == 2)
    assert (model.read_bytes() == before) == (status == 2)
