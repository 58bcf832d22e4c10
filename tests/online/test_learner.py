"""`mptrain.OnlineLearner`."""

import doctest
import os
from pathlib import Path

import numpy as np
import pytest

import mptrain
from mptrain.online import learner
from tests.online.support import examples, ours, vw, write


def test_line_by_line_or_at_once_it_is_the_command():
    flags, lines = "--loss_function logistic -q :: --delay 2", examples().replace("\n\n", "\n")
    printed = ours(f"-d {write(lines)} {flags} -f expected").splitlines()
    expected = [float(row.split()[0]) for row in printed]
    online, lines = mptrain.OnlineLearner(flags), lines.splitlines()
    found = [online.learn(line) for line in lines[:100]]
    online.predict(lines)
    found += list(online.learn(line.encode() + b"\n" for line in lines[100:]))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    online.save(Path("model"))
    assert Path("model").read_bytes() == Path("expected").read_bytes()
    again = mptrain.OnlineLearner(["-i", Path("model")])
    assert np.array_equal(again.predict(lines), online.predict(lines))


def test_probabilities_are_those_of_vw():
    flags = "--oaa 5 --loss_function logistic --probabilities"
    lines = [line for line in examples("class").splitlines() if line]
    printed = vw(f"{flags} --quiet -d " + write("\n".join(lines))).splitlines()
    expected = [[float(item[2:]) for item in row.split()[:5]] for row in printed]
    online = mptrain.OnlineLearner(flags)
    np.testing.assert_allclose(online.learn(lines), expected, atol=1e-4)
    assert online.predict(lines[0]).shape == (5,) and online.predict([]).shape == (0, 5)


def test_every_line_gets_one_answer_and_writes_no_file():
    answers = mptrain.OnlineLearner().learn(["1 |a x", "", "save_model|", "|a x"])
    assert np.isnan(answers).tolist() == [False, True, True, False]
    assert not os.listdir()


def test_it_goes_on_after_a_refusal():
    online = mptrain.OnlineLearner("--strict_parse")
    with pytest.raises(mptrain.InputError, match="line 2: 'x:1z' is malformed"):
        online.learn(["1 |a x", "1 |a x:1z"])
    with pytest.raises(mptrain.InputError, match="several lines as a list"):
        online.learn("1 |a x\n1 |a y")
    unbroken = mptrain.OnlineLearner()
    unbroken.learn("1 |a x")
    assert online.predict("|a x") == unbroken.predict("|a x") > 0


def test_flags_about_files_are_refused():
    with pytest.raises(mptrain.InputError, match="cannot be used with --data, --passes"):
        mptrain.OnlineLearner("-d data --passes 2")


def test_its_docstring_is_true():
    assert doctest.testmod(learner) == (0, 3)
