"""Saving and loading: resumed runs, models from Vowpal Wabbit, and files from strangers."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from mptrain.errors import InputError, RunError
from tests.online.support import assert_close, examples, halves, learned, online, ours, vw, write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "learning", "running"),
    [
        ("real", "", ""),
        ("real", "--sgd -l 0.1 --power_t 0.3 --initial_t 4", ""),
        ("real", "--l1 1e-4 --l2 1e-3 --loss_function quantile --quantile_tau 0.8", ""),
        ("real", "-q :: --cubic uit --ngram t2 --ignore ' ' --noconstant -b 12", ""),
        ("real", "--hash all --hash_seed 3 --normalized -l 0.1 --max_prediction 1", ""),
        ("sign", "--loss_function logistic --link glf1 --delay 17", "--shard-features 10"),
        ("class", "--oaa 5 --loss_function logistic --delay 2", "--probabilities"),
        ("sign", "--binary", "--active --simulation --mellowness 0.01 --random_seed 9"),
        ("real", "--ftrl --ftrl_alpha 0.1 --ftrl_beta 2 --l1 0.5 -q ui", ""),
        ("class", "--coin --oaa 5 --loss_function logistic", "--probabilities"),
        ("real", "--lrq ut3 --lrqdropout", "--random_seed 4"),
        ("real", "--lrqfa uit2", ""),
    ],
)
def test_splitting_a_file_changes_no_bit(labels, learning, running, pools):
    whole = ours(f"-d {write(examples(labels))} {learning} {running} -f whole")
    first, second = halves(labels)
    parts = ours(f"-d {first} {learning} {running} -f model", pools[1])
    parts += ours(f"-d {second} -i model {running} -f model", pools[2])
    assert parts == whole
    assert learned("model") == learned("whole")


@pytest.mark.parametrize(
    ("saving", "loading"),
    [
        ("-q ui", ""),
        ("-q ui", "-t"),
        ("-q ui", "-q ut -l 0.1"),
        ("", "-l 0"),
        ("--ignore u --ngram 2", "--ignore t --ngram 3"),
        ("--l1 1e-4 --l2 1e-3", "-t"),
        ("--predict_only_model --l1 1e-4", "-t"),
        ("--predict_only_model", ""),
        ("--passes 3 -c", "-t"),
        ("--passes 3 -c --holdout_off --decay_learning_rate 0.5", "--decay_learning_rate 1"),
        ("--passes 30 -c -q ut -l 2", "-t"),
        ("--passes 5 -c -q ut -l 2 --early_terminate 9", "-t"),
    ],
)
def test_a_loaded_model_behaves_as_in_vw(saving, loading):
    first, second = halves("real")
    results = []
    for run in (ours, vw):
        run(f"-d {first} {saving} -k -f model --quiet")
        results.append(run(f"-d {second} {loading} -i model --quiet"))
    assert_close(*results)


@pytest.mark.parametrize(
    ("labels", "flags", "loading"),
    [
        ("real", "--readable_model text", "-t"),
        ("real", "--readable_model text", ""),
        ("real", "--readable_model text --sgd -l 0.1", ""),
        ("real", "--readable_model text --l1 1e-4 --l2 1e-3", "-t"),
        ("real", "--readable_model text --predict_only_model -q :: --ngram 2 -b 14", "-t"),
        ("real", "--readable_model text -q iu --keep iut --noconstant --hash_seed 5", "-t"),
        ("real", "--invert_hash text -q ui --cubic uit", "-t"),
        ("real", "--readable_model text --ftrl", ""),
        ("real", "--readable_model text --coin", ""),
        ("real", "--invert_hash text --lrq ut2", "-t"),
        ("sign", "--readable_model text --loss_function logistic --link logistic", "-t"),
        ("class", "--readable_model text --oaa 5 --loss_function logistic --probabilities", "-t"),
    ],
)
@pytest.mark.parametrize("run", [vw, ours])
def test_a_model_moves_over_as_text(run, labels, flags, loading):
    first, second = halves(labels)
    run(f"-d {first} {flags} -f model --quiet")
    if "--oaa" in flags:
        loading += " --probabilities"
    if run is vw and not loading:
        loading = "--loss_function squared"
    expected = run(f"-d {second} {loading} -i model --quiet")
    assert_close(ours(f"-d {second} {loading} -i text"), expected)


def test_options_that_vw_forgets_are_kept_and_named(capsys):
    data = write(examples())
    ours(f"-d {data} --loss_function hinge --l2 0.001 -q ui -f model")
    assert online(f"-d {data} -i model") == 0
    assert "using --loss_function hinge --l2 0.001 from model" in capsys.readouterr().err
    assert online(f"-d {data} -i model -q ut") == 0
    assert "the flags replace the model's --interactions ui" in capsys.readouterr().err
    assert online(f"-d {data} -i model -b 20") == 2
    assert "-b is 20, but the model was made with 18" in capsys.readouterr().err


def test_a_save_line_writes_the_model_as_it_is_then(pools):
    first, second = (Path(name).read_text() for name in halves("real"))
    ours("-d first -f expected")
    data = write(f"{first}save|\n{second}1 |a x:1z\n")
    with pytest.raises(InputError, match="malformed"):
        ours(f"-d {data} -f early --strict_parse", pools[2])
    assert Path("early").read_bytes() == Path("expected").read_bytes()


def test_invert_hash_works_with_a_cache_and_classes():
    data = write("1 |fruit apple\n2 |fruit pear\n")
    for _ in range(2):
        ours(f"-d {data} --oaa 2 -c --passes 2 --invert_hash text")
        names = {row.split(":")[0] for row in Path("text").read_text().splitlines()}
        assert {"fruit^apple", "fruit^apple[1]", "fruit^pear", "Constant[1]"} <= names


@pytest.mark.slow
def test_a_strangers_model_is_refused_or_harmless():
    data = write(examples("class", 30))
    draw = random.Random(0)
    ours(f"-d {data} --oaa 5 --delay 4 -q ui -b 10 -f good")
    with safe_open("good", "numpy") as file:
        metadata = file.metadata()["mptrain"]
    odd = [None, -1, 0, 3, 2**40, 10**400, 1e300, float("nan"), "x", "€€", ["€€"], ["a"], {}, True]
    outcomes = []
    for _ in range(400):
        about = json.loads(metadata)
        tensors = load_file("good")
        name = draw.choice(sorted(tensors))
        if (kind := draw.randrange(5)) < 2:
            part = draw.choice([about, *[about["recipe"], about["state"]] * 3])
            part[draw.choice(sorted(part))] = draw.choice(odd)
        elif kind == 2:
            array = tensors[name]
            tensors[name] = draw.choice([array[1:], array[:0], array[None], array.view("u1")])
        else:
            words = tensors[name].reshape(-1).view(np.int32)
            words[draw.randrange(min(len(words), 40))] = draw.choice([-1, 0, 1023, 1024, 2**31 - 1])
        save_file(tensors, "bad", {"mptrain": json.dumps(about)})
        try:
            outcomes.append(ours(f"-d {data} -i bad --quiet").count("\n"))
        except (InputError, RunError):
            outcomes.append(None)
    assert set(outcomes) == {None, 30}


@pytest.mark.slow
def test_a_damaged_text_model_is_refused_or_harmless():
    data = write(examples("real", 5))
    draw = random.Random(0)
    ours(f"-d {data} -q ui --ngram 2 -b 10 --readable_model good")
    outcomes = set()
    odd = ["", ":", "-", "nan", "1e99", "99999", "\n", " -f x", " -h", "\0", "é"]
    for _ in range(300):
        text = Path("good").read_text()
        at = draw.randrange(400)
        write(text[:at] + draw.choice(odd) + text[at + draw.choice([0, 1, 5, 9999]) :], "bad")
        try:
            outcomes.add(ours(f"-d {data} -i bad --quiet").count("\n"))
        except InputError:
            outcomes.add(None)
    assert outcomes == {None, 5}
    assert not Path("x").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is damaged, or is not a model"),
        (b"\x80\x04cos\nsystem\n.", "is damaged, or is not a model"),
        ({}, "is not a model of mptrain online"),
        ({"mptrain": '{"kind": "online", "version": 4}'}, "needs a newer mptrain"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, cause, capsys):
    if isinstance(content, dict):
        save_file({"weight": np.zeros(1)}, "model", content)
    else:
        write(content, "model")
    assert online(f"-d {write('|')} -i model") == 2
    assert cause in capsys.readouterr().err
