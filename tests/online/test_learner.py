"""`mptrain.OnlineLearner`."""

import copy
import doctest
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import mptrain
from mptrain.online import learner
from tests.online.support import examples, learned, ours, vw, write
from tests.processes import calling, run_python


def test_line_by_line_or_at_once_it_is_the_command():
    flags = "--loss_function logistic -q :: --delay 2"
    lines = examples().replace("\n\n", "\n")
    printed = ours(f"-d {write(lines)} {flags} -f expected").splitlines()
    expected = [float(row.split()[0]) for row in printed]
    online = mptrain.OnlineLearner(flags)
    lines = lines.splitlines()
    found = [online.learn(line) for line in lines[:100]]
    online.predict(lines)
    found += list(online.learn(line.encode() + b"\n" for line in lines[100:]))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    online.save(Path("model"))
    assert learned("model") == learned("expected")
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


@pytest.mark.parametrize(
    "given",
    [{"|a x": 1}, [{"x": 1}], pd.DataFrame({"line": ["|a x"]}), [["|a x"]], [1.5], [None], 7],
    ids=lambda given: type(given).__name__,
)
def test_only_text_is_an_example(given):
    with pytest.raises(mptrain.InputError, match="is not an example: give lines of text"):
        mptrain.OnlineLearner().predict(given)


def trained(flags="", labels="sign"):
    lines = [line for line in examples(labels, 200).splitlines() if line]
    online = mptrain.OnlineLearner(flags)
    online.learn(lines)
    return online, lines


def test_a_column_of_text_is_lines():
    online, lines = trained()
    for column in (pd.Series(lines), np.array(lines)):
        assert np.array_equal(online.predict(column), online.predict(lines))


def test_threads_get_their_own_answers():
    online, lines = trained("-q ::")
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(online.predict, lines * 3)) == list(online.predict(lines)) * 3


def test_threads_lose_no_update_and_learn_nothing_from_predictions():
    shared, alone = (mptrain.OnlineLearner("--sgd -l 0.001") for _ in range(2))
    with ThreadPoolExecutor(4) as threads:
        for _ in range(100):
            threads.submit(shared.learn, "1 |a x")
            threads.submit(shared.predict, "-5 |a x")
    alone.learn(["1 |a x"] * 100)
    assert shared.predict("|a x") == alone.predict("|a x")


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("real", "-q :: --delay 3 --l1 1e-5 --predict_only_model"),
        ("class", "--oaa 5 --loss_function logistic --probabilities"),
        ("sign", "-t"),
    ],
)
def test_a_copy_goes_on_as_the_original_does(labels, flags):
    online, lines = trained(flags, labels)
    copies = [pickle.loads(pickle.dumps(online)), copy.deepcopy(online)]
    expected = online.learn(lines)
    online.save("expected")
    for other in copies:
        assert np.array_equal(other.learn(lines), expected)
        Path("found").unlink(missing_ok=True)
        other.save("found")
        assert Path("found").read_bytes() == Path("expected").read_bytes()


def predict_in_other_processes():
    online, lines = trained()
    expected = online.predict(lines[0])
    done = threading.Event()

    def keep_busy():
        while not done.is_set():
            online.predict(lines * 20)

    def check():
        assert online.predict(lines[0]) == expected

    threading.Thread(target=keep_busy, daemon=True).start()
    for _ in range(10):
        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        child.join(30)
        assert child.exitcode == 0
    done.set()
    assert joblib.Parallel(2)([joblib.delayed(online.predict)(lines[0])]) == [expected]


def test_forks_in_the_middle_of_a_call_and_joblib_get_a_working_learner():
    done = run_python(*calling(predict_in_other_processes))
    assert done.returncode == 0, done.stderr
