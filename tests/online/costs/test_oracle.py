"""Bandits, classes with costs and class weights, against the real Vowpal Wabbit."""

import re
from pathlib import Path

import pytest

from mptrain.online.job import run_online
from mptrain.online.options import parse_options
from tests.online.costs.logs import assert_same_answers, events, log
from tests.online.support import assert_as_vw, assert_close, examples, ours, vw, write

BANDITS_BY_LINE = [
    "--cb_adf",
    "--cb_adf --rank_all --clip_p 0.4",
    "--cb_adf --rank_all --cb_type ips",
    "--cb_adf --rank_all --cb_type dr --clip_p 0.4",
    "--cb_explore_adf",
    "--cb_explore_adf --cb_type dr --epsilon 0.2",
    "--cb_explore_adf --first_only",
    "--cb_explore_adf --squarecb",
    "--cb_explore_adf --squarecb --epsilon 0.3 --gamma_scale 50 --gamma_exponent 0.3",
]
BANDITS_BY_NUMBER = [
    "--cb 4",
    "--cb 4 --rank_all --cb_type ips",
    "--cb_explore 4",
    "--cb_explore 4 --cb_type dr",
    "--cb_explore 4 --squarecb",
]
CLASSES_BY_LINE = [
    "--csoaa_ldf m",
    "--csoaa_ldf m --csoaa_rank",
    "--csoaa_ldf mc --loss_function logistic",
]
KINDS = [*BANDITS_BY_LINE, *BANDITS_BY_NUMBER, "--csoaa 4", *CLASSES_BY_LINE]
# One of each form of event and way to learn, with its scores printed.
SCORING = [
    "--cb_adf --rank_all",
    "--cb_adf --rank_all --cb_type dr",
    "--cb 4 --rank_all",
    "--csoaa 4",
    "--csoaa_ldf m --csoaa_rank",
]
SETTINGS = [
    "-q :: -b 10",
    "-q uu --cubic uii --noconstant",
    "--ngram 2 --hash all --hash_seed 5",
    "--ignore u --l1 1e-4 --l2 1e-3",
    "--adaptive -l 0.1 --power_t 0.2 --initial_t 2",
    "--min_prediction -0.5 --max_prediction 0.5 --loss_function quantile",
]


def assert_same_run(flags):
    expected = vw(f"{flags} -r their-scores --quiet")
    Path("data.cache").unlink(missing_ok=True)
    assert_same_answers(ours(f"{flags} -r scores --quiet"), expected)
    if "csoaa" in flags:  # For a bandit, Vowpal Wabbit writes no scores.
        assert_close(Path("scores").read_text(), Path("their-scores").read_text())


def labeled_events(flags):
    return [event for event in events(flags) if re.search(r"(?m)^\d+:", event)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_drawn_log_gets_the_answers_of_vw_on_any_workers(kind, pools):
    flags = f"-d {write(log(kind, 700))} {kind} -q ui --quiet"
    found, *others = (ours(flags, pool) for pool in pools)
    assert_same_answers(found, vw(flags))
    assert others == [found, found]


@pytest.mark.slow
@pytest.mark.parametrize("more", SETTINGS)
@pytest.mark.parametrize("kind", SCORING)
def test_features_and_updates_can_be_set(kind, more):
    assert_same_run(f"-d {write(log(kind, 200))} {kind} {more}")


@pytest.mark.parametrize("kind", SCORING)
def test_a_rate_that_decays_with_time(kind):
    # Under --csoaa_ldf, an event without costs turns Vowpal Wabbit's clock back.
    text = "".join(labeled_events(kind)) if "_ldf" in kind else log(kind)
    assert_same_run(f"-d {write(text)} {kind} --sgd -l 0.05")


@pytest.mark.parametrize("holdout", ["", "--holdout_off --decay_learning_rate 0.5"])
@pytest.mark.parametrize("kind", SCORING)
def test_passes_over_a_cache(kind, holdout):
    flags = f"-d {write(log(kind, 150))} {kind} -q ui --passes 3 -c {holdout}"
    assert_same_run(flags)
    assert Path("ours").read_text() == ours(f"{flags} --quiet")


def test_events_of_several_lines_are_held_out_on_request():
    all_events = events("--cb_adf", 60)
    flags = "--cb_adf --rank_all -q ui --quiet"
    # An event that is held out is answered like one without a cost.
    hidden = [
        re.sub(r"(?m)^\d+:\S+", "", event) if number % 4 == 0 else event
        for number, event in enumerate(all_events, 1)
    ]
    expected = vw(f"-d {write(''.join(hidden) * 2)} {flags}")
    found = ours(f"-d {write(''.join(all_events))} {flags} --passes 2 --holdout_period 4")
    assert_same_answers(found, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_the_reported_loss_is_that_of_vw(kind):
    from vowpalwabbit import Workspace

    words = f"-d {write(''.join(labeled_events(kind)))} {kind} -q ui --quiet".split()
    oracle = Workspace(arg_list=words)
    expected = oracle.get_sum_loss() / len(labeled_events(kind))
    oracle.finish()
    assert run_online(parse_options(words))["loss"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kinds", "pattern"),
    [
        (BANDITS_BY_LINE, "cb_test*.ldf"),
        ([kind.replace("4", "2") for kind in BANDITS_BY_NUMBER], "rcv1_raw_cb_small.vw"),
        (["--csoaa 3"], "cs_test"),
        (CLASSES_BY_LINE, "cs_test.ldf"),
    ],
)
def test_the_test_inputs_of_vw(kinds, pattern, real_data):
    paths = sorted((real_data / "vw").glob(pattern))
    assert paths
    for path in paths:
        for kind in kinds:
            assert_same_run(f"-d {path} {kind}")


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--cb_adf --rank_all", "boots:1:0.5 |a x\n|a y\n\n0 |a x\n1:-1:0.5 |a y\n\n|a x\n|a y\n"),
        ("--cb_adf --rank_all", "0:1:2 |a x\n|a y\n\n" + "0:1e-1:5e-1 |\n|\n\n\n" * 3),
        ("--cb_adf --rank_all", "0:3e12:0.5 |a x\n|a y\n\n|a x\n|a y\n"),
        ("--cb_explore_adf", "0:1:0.5 |a x\n\n|a x\n\n"),
        ("--cb_explore 3", "1 2:1:0.5 |a x\n\n1 3 |a x\n|a x\n"),
        ("--csoaa 3", "0:1 1:0 2:3 |a x\n1:1 2 |a y\n1:1 1:0 |a y\n|a x\n0 2 |a x\n"),
    ],
)
def test_rare_forms_of_labels(flags, text):
    assert_same_run(f"-d {write(text)} {flags}")


def test_an_event_may_have_thousands_of_actions(pools):
    def event(logged):
        labels = {logged: f"0:{logged % 3 - 1}:0.01"}
        lines = (f"{labels.get(n, '')} |item i{n} size:{1 + n / 100}\n" for n in range(3000))
        return f"shared |user u{logged % 2}\n{''.join(lines)}\n"

    flags = f"-d {write(''.join(map(event, (2999, 5, 1700))))} --cb_adf --rank_all -q ui --quiet"
    assert_same_answers(ours(flags, pools[1]), vw(flags))


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("sign", "--loss_function logistic --classweight 1:5 -q ui"),
        ("sign", "--classweight=-1:0.2,1:2 --passes 2 -c -k"),
        ("real", "--classweight 1:3 --classweight 0:0.5"),
        ("class", "--oaa 5 --classweight 2:4,5:0.25 --loss_function logistic"),
    ],
)
def test_class_weights(labels, flags, pools):
    assert_as_vw(f"-d {write(examples(labels, 300))} {flags}", pools[:2])


def test_a_class_weight_is_an_importance():
    flags = "--loss_function logistic --quiet"
    text = "0 |a x\n1 2 |a y\n0 |a x y\n|a x\n"
    weighted = ours(f"-d {write(text)} {flags} --classweight 0:3")
    assert weighted == ours(f"-d {write(text.replace('0 |', '0 3 |'))} {flags}")
