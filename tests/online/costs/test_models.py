"""Models of costs: to and from Vowpal Wabbit, resumed, and swept."""

import json
from pathlib import Path

import pytest

from tests.online.costs.logs import assert_same_answers, events, log
from tests.online.support import learned, online, ours, refusal, vw, write

KINDS = [
    "--cb_adf --rank_all -q ui",
    "--cb_explore_adf --epsilon 0.2 --cb_type dr -q ui",
    "--cb_explore_adf --squarecb --gamma_scale 3 --epsilon 0.1",
    "--cb_explore 4 --cb_type ips",
    "--csoaa 4 -q ui",
]
MORE_KINDS = [
    "--cb_adf --cb_type ips --clip_p 0.4 --ngram 2",
    "--cb_explore_adf --first_only -q ::",
    "--cb_explore_adf --squarecb --gamma_exponent 0.3",
    "--cb 4 -q ui",
    "--cb 4 --cb_type dr",
    "--cb_explore 4 --squarecb",
    "--csoaa_ldf m",
    "--csoaa_ldf m --csoaa_rank -q ui",
]
ALL_KINDS = [*KINDS, *(pytest.param(kind, marks=pytest.mark.slow) for kind in MORE_KINDS)]


def halves(kind):
    both = events(kind, 200)
    return write("".join(both[:110]), "first"), write("".join(both[110:]), "second")


@pytest.mark.parametrize("form", ["", pytest.param("--predict_only_model", marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_a_model_moves_both_ways(kind, form):
    first, second = halves(kind)
    making = f"-d {first} {kind} {form} --quiet"
    vw(f"{making} -f from-vw")
    ours(f"{making} --vw_model for-vw")
    for use in ("-t", "--save_resume"):
        going_on = f"-d {second} {use} --quiet -i"
        expected = vw(f"{going_on} from-vw")
        assert_same_answers(ours(f"{going_on} from-vw"), expected)
        assert_same_answers(vw(f"{going_on} for-vw"), expected)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_text_model_of_either_program_predicts(kind):
    first, second = halves(kind)
    vw(f"-d {first} {kind} -f binary --readable_model from-vw --quiet")
    ours(f"-d {first} {kind} --readable_model own --quiet")
    expected = vw(f"-d {second} -t -i binary --quiet")
    for model in ("from-vw", "own"):
        assert_same_answers(ours(f"-d {second} -t -i {model} --quiet"), expected)


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_a_resumed_run_has_the_same_bits(kind, pools):
    first, second = halves(kind)
    whole = ours(f"-d {write(log(kind, 200))} {kind} -f whole --quiet")
    start = ours(f"-d {first} {kind} -f model --quiet", pools[1])
    assert start + ours(f"-d {second} -i model -f model --quiet", pools[2]) == whole
    assert learned("model") == learned("whole")


def test_class_weights_are_resumed_too():
    lines = "1 |a x\n-1 |a y\n"
    ours(f"-d {write(lines * 2)} --classweight 1:3 -f whole --quiet")
    ours(f"-d {write(lines)} --classweight 1:3 -f model --quiet")
    ours("-d data -i model -f model --quiet")
    assert learned("model") == learned("whole")


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("--cb_adf", "--cb_explore_adf --epsilon 0.3"),
        ("--cb_explore_adf --epsilon 0.3", "--epsilon 0"),
        ("--cb_adf", "--rank_all"),
    ],
)
def test_flags_may_change_how_a_model_explores(kind, change):
    first, second = halves(kind)
    vw(f"-d {first} {kind} -f model --quiet")
    flags = f"-d {second} -t -i model {change} --quiet"
    assert_same_answers(ours(flags), vw(flags))


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("--cb_adf", "--cb_type dr", "made with --cb_adf --cb_type mtr"),
        ("--cb_adf", "--cb_explore 4", "ask for --cb_explore 4"),
        ("--cb 4", "--cb 5", "made with --cb 4"),
        ("--csoaa 4", "--oaa 4", "made without it"),
    ],
)
def test_flags_may_not_change_what_the_weights_mean(kind, change, cause, capsys):
    ours(f"-d {write(log(kind, 20))} {kind} -f model --quiet")
    assert cause in refusal(f"-d data -i model {change}", capsys)


@pytest.mark.parametrize(
    ("flags", "line", "version"),
    [
        ("", "1 |a x", 2),
        ("--classweight 1:2", "1 |a x", 3),
        ("--cb_adf", "0:1:0.5 |a x", 3),
        ("--csoaa 2", "1:1 2:0 |a x", 3),
    ],
)
def test_a_release_that_would_ignore_the_costs_cannot_open_the_file(flags, line, version):
    """Releases that read up to version 2 skip the options that they do not know."""
    ours(f"-d {write(line)} {flags} -f model --quiet")
    assert learned("model")[0]["version"] == version


@pytest.mark.parametrize("more", ["--bag 2", "--softmax", "--cb_type dm"])
def test_a_model_that_explores_in_another_way_is_refused_by_name(more, capsys):
    vw(f"-d {write(log('--cb_adf', 5))} --cb_explore_adf {more} -f model --quiet")
    assert more.split()[0] in refusal("-d data -t -i model", capsys)


def test_a_run_may_replace_its_own_outputs():
    for kind in ("--cb_explore_adf", "--cb 4", "--csoaa 4", "--csoaa_ldf m", "--cb_adf --rank_all"):
        write(log(kind, 50).replace("e4|", "'12:30:05 |").replace("'e4 ", "'12:30,5 "))
        assert online(f"-d data {kind} -p answers -r scores -f model") == 0


@pytest.mark.slow
def test_a_sweep_gives_the_models_made_alone(command):
    flags = f"-d {write(log('--cb_adf', 200))} --cb_explore_adf -q ui"
    grid = "--grid cb_type=mtr,dr --grid epsilon=0.1 --performers 1"
    command.run(f"sweep --out sweep {grid} -- online {flags}")
    for row in command.rows("collect sweep"):
        alone = f"online {flags} --cb_type {row['cb_type']} --epsilon 0.1 -f alone --print-json"
        assert json.loads(command.run(alone))["loss"] == float(row["loss"])
        assert learned(Path("sweep", row["job"], "model.safetensors")) == learned("alone")
    assert len(list(Path("sweep").glob("*/model.safetensors"))) == 2
