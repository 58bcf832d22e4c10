"""Events through `OnlineLearner` and through our own daemon, against what a file of them gets."""

import pickle
import random
import signal

import numpy as np
import pytest

from mptrain import OnlineLearner
from mptrain.errors import InputError
from tests.online.costs.logs import events, log
from tests.online.daemons import serving
from tests.online.support import learned, ours, write
from tests.processes import wait_until

EVENT = ["shared |user anna", "|item boots", "0:-1:0.25 |item scarf", "|item hat"]


def by_action(line):
    pairs = (pair.split(":") for pair in line.split()[0].split(","))
    return [float(answer) for _, answer in sorted(pairs, key=lambda pair: int(pair[0]))]


@pytest.mark.parametrize(
    "kind", ["--cb_explore_adf --squarecb", "--cb_adf --rank_all --cb_type dr", "--cb_explore 4"]
)
def test_the_learner_gives_every_action_the_answer_of_a_file(kind):
    all_events = events(kind, 120)
    expected = ours(f"-d {write(log(kind, 120))} {kind} -q ui -f whole --quiet").split("\n\n")[:-1]
    learner = OnlineLearner(f"{kind} -q ui")
    found = [learner.learn(event) for event in all_events[:50]]
    learner = pickle.loads(pickle.dumps(learner))
    found += list(learner.learn(all_events[50:]))
    for answers, line in zip(found, expected, strict=True):
        np.testing.assert_allclose(answers, by_action(line), atol=1e-6)
    learner.save("model")
    assert learned("model") == learned("whole")


@pytest.mark.parametrize(("kind", "first"), [("--cb_adf", 0), ("--cb 4", 1), ("--csoaa 4", 0)])
def test_the_learner_numbers_a_choice_as_labels_do(kind, first):
    lines = ours(f"-d {write(log(kind, 100))} {kind} --quiet").splitlines()
    expected = [first + int(line.split()[0]) for line in lines if line]
    assert OnlineLearner(kind).learn(events(kind, 100)).tolist() == expected


def test_an_event_is_a_text_or_a_list_of_lines():
    learner = OnlineLearner("--cb_explore_adf --epsilon 0.3")
    learner.learn(EVENT)
    text = "\n".join(EVENT)
    for event in (EVENT, tuple(EVENT), text, text.encode(), f"{text}\n\n"):
        assert learner.predict(event) == pytest.approx([0.1, 0.8, 0.1])
    assert [len(answers) for answers in learner.predict([EVENT, EVENT[:2], text])] == [3, 1, 3]
    assert len(learner.predict([EVENT])) == 1


def test_the_learner_goes_on_after_a_bad_event():
    learner = OnlineLearner("--cb_adf --rank_all")
    with pytest.raises(InputError, match="line 7: the cost in '0:1' has no probability"):
        learner.learn([EVENT, ["|item boots", "0:1 |item hat"], EVENT])
    other = OnlineLearner("--cb_adf --rank_all")
    other.learn(EVENT)
    assert learner.predict(EVENT).tolist() == other.predict(EVENT).tolist()


@pytest.mark.parametrize(
    ("kind", "given"), [("--cb_adf", [EVENT, [], EVENT]), ("--cb 3", ["|a", " ", "|a"])]
)
def test_an_empty_event_cannot_shift_the_answers(kind, given):
    with pytest.raises(InputError, match="event 2 is empty"):
        OnlineLearner(kind).predict(given)


def test_two_events_in_one_item_cannot_shift_the_answers():
    with pytest.raises(InputError, match="event 2 has a blank line inside"):
        OnlineLearner("--cb_adf").predict([["", *EVENT, ""], [*EVENT, " ", *EVENT], EVENT])


def test_lenient_answers_an_event_without_actions():
    given = [EVENT, EVENT[:1], EVENT]
    assert OnlineLearner("--cb_adf --lenient").learn(given).tolist() == [0, -1, 1]
    write("\n\n".join(map("\n".join, given)))
    assert ours("-d data --cb_adf --rank_all -t --lenient") == "0:0,1:0,2:0\n\n\n\n0:0,1:0,2:0\n\n"


@pytest.mark.parametrize("more", ["--epsilon 0.2", "--squarecb", "--epsilon 0.2 --cb_type dr"])
def test_a_bandit_learns_from_its_own_choices(more):
    learner = OnlineLearner(f"--cb_explore_adf -q ui {more}")
    draw = random.Random(0)
    hits = []
    for _ in range(400):
        user = draw.randrange(4)
        lines = [f"shared |user u{user}", *(f"|item i{item}" for item in range(4))]
        probabilities = learner.predict(lines)
        (action,) = draw.choices(range(4), probabilities)
        hits.append(action == user)
        lines[1 + action] = f"0:{-hits[-1]}:{probabilities[action]} {lines[1 + action]}"
        learner.learn(lines)
    assert np.mean(hits[200:]) > 0.75


@pytest.mark.parametrize(
    "kind",
    [
        "--cb_explore_adf --squarecb -q ui",
        pytest.param("--cb_explore 4", marks=pytest.mark.slow),
        pytest.param("--csoaa 4", marks=pytest.mark.slow),
    ],
)
def test_the_daemon_answers_and_learns_as_a_file_does(kind):
    all_events = events(kind, 2000)
    expected = ours(f"-d {write(log(kind, 2000))} {kind} -f whole --quiet")
    with serving(f"{kind} -f @model --workers 2") as daemon:
        client = daemon.connect()
        found = ""
        for event in all_events[:20]:
            client.send(event)
            found += client.reply() + ("" if "csoaa" in kind else client.reply())
        found += daemon.exchange("".join(all_events[20:]))
        assert daemon.stop() == 0
    assert found == expected
    assert learned("model") == learned("whole")


def test_the_daemon_keeps_events_whole_and_clients_in_step():
    text = "\n".join(EVENT) + "\n\n"
    uniform = "0:0.333333,1:0.333333,2:0.333333\n\n"
    taught = "1:0.8,0:0.1,2:0.1\n\n"
    with serving("--cb_explore_adf --epsilon 0.3 -f @model") as daemon:
        slow = daemon.connect()
        slow.send(text[:30])
        replies = daemon.exchange(
            f"|item a\n0:1 |item b\n\n{text}save|\n0:1:0.5 |a\n0:1:0.5 |b\n\n"
        )
        first, answer, second, _ = (f"{reply}\n\n" for reply in replies.split("\n\n"))
        assert first.startswith("error: line 2: the cost in '0:1' has no probability")
        assert second.startswith("error: line 11: the event has a second cost")
        assert answer == uniform
        assert ours(f"-d {write(text)} -t -i model --quiet") == taught
        assert slow.exchange(text[30:-2]) == taught


@pytest.mark.slow
def test_a_daemon_that_predicts_keeps_to_events():
    text = log("--cb_adf", 50)
    ours(f"-d {write(text)} --cb_explore_adf -q ui -f model --quiet")
    expected = ours("-d data -t -i model --quiet")
    with serving("-t -i @model") as daemon:
        assert daemon.exchange(text.replace("\n", "\r\n")) == expected
        assert "the event is longer than the limit" in daemon.exchange("|item a\n" * 2**18)
        ours(f"-d {write('1 |a x')} -f model --quiet")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "another format of labels" in daemon.log)
        assert daemon.exchange(text) == expected
