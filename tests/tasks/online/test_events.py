"""The commands on a contextual bandit, and on a model of classes with costs."""

import gzip
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import mptrain
from mptrain.api.models import read_any_model
from mptrain.service import served
from mptrain.service.messages import Upload
from mptrain.tasks.online import events, plots
from mptrain.tasks.online.loading import read_sparse
from tests.online.costs.logs import CHOICES, log
from tests.online.costs.logs import events as drawn_events
from tests.online.support import ours, vw, write
from tests.service.support import answers_of, as_written

LOGGING = (0.6, 0.3, 0.1)


def true_cost(user, action):
    return 0.2 if user == action else 0.7


def logged(count, seed, chances=LOGGING):
    """The text of a log of three actions, and each event's user, action, cost and probability."""
    draw = random.Random(seed)
    text, truths = [], []
    for _ in range(count):
        user = draw.randrange(3)
        [action] = draw.choices(range(3), chances)
        cost = int(draw.random() < true_cost(user, action))
        labels = [f"0:{cost}:{chances[own]}" if own == action else "" for own in range(3)]
        text += [f"shared |user u{user}", *(f"{labels[n]} |ad a{n}" for n in range(3)), ""]
        truths.append((user, action, cost, chances[action]))
    return "\n".join(text) + "\n", np.array(truths)


def learn(flags="--cb_explore_adf --epsilon 0.1"):
    ours(f"-d {write(logged(1500, 0)[0])} {flags} -q ua -f model")


@pytest.mark.parametrize(
    "flags", ["--cb_explore_adf", f"--cb_explore {CHOICES}", "--cb_adf --rank_all"]
)
def test_a_ranking_has_a_row_for_each_action(command, monkeypatch, flags):
    monkeypatch.setattr(events, "BATCH_BYTES", 1)
    ours(f"-d {write(log(flags, 1500))} {flags} -f model")
    first = 0 if "adf" in flags else 1
    expected = {
        (number, int(action) + first): float(answer)
        for number, line in enumerate(filter(None, ours("-t -i model -d data").split("\n")), 1)
        for action, answer in re.findall(r"(\d+):([^, ]+)", line)
    }
    rows = command.rows("predict model --data data")
    name = "score" if "rank_all" in flags else "probability"
    found = {(int(row["event"]), int(row["action"])): float(row[name]) for row in rows}
    assert found == pytest.approx(expected, abs=1e-5) and len(rows) == len(expected)
    lines = ["", *log(flags, 1500).split("\n")]
    assert all(lines[int(row["line"])] for row in rows)
    assert first or not any(lines[int(row["line"]) - 1] for row in rows)


@pytest.mark.parametrize("flags", ["--cb_adf", f"--csoaa {CHOICES}"])
def test_a_choice_has_a_row_for_each_event(command, flags):
    ours(f"-d {write(log(flags))} {flags} -f model")
    expected = [line for line in ours("-t -i model -d data").split("\n") if line]
    for _ in range(2):  # It knows its own output.
        command.run("predict model --data data --id tag --out chosen.csv")
    rows = command.rows("predict model --data data --id tag")
    assert [f"{row['action']} {row['tag']}".strip() for row in rows] == expected
    write("".join(drawn_events(flags, seed=1)), "new")
    scores = command.json("eval model --data new")
    loss = command.json("online -t -i model -d new")["loss"]
    assert scores["ips_cost" if "cb" in flags else "loss"] == pytest.approx(loss, abs=1e-5)


def test_the_estimate_is_of_the_policys_true_cost(command, monkeypatch):
    monkeypatch.setattr(events, "BATCH_BYTES", 1)
    learn()
    text, truths = logged(3000, 1)
    users, actions, costs, chances = truths.T
    policy = mptrain.load("model").predict_table(write(text, "new"))["probability"].reshape(-1, 3)
    weights = policy[np.arange(3000), actions.astype(int)] / chances
    scores = command.json("eval model --data new")
    expected = {
        "cost": np.average(costs, weights=weights),
        "ips_cost": np.mean(costs * weights),
        "logged_cost": costs.mean(),
        "trivial_cost": np.average(costs, weights=1 / chances),
        "effective_samples": weights.sum() ** 2 / np.square(weights).sum(),
        "samples": 3000,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    truth = np.mean((policy * [[true_cost(user, n) for n in range(3)] for user in users]).sum(1))
    assert scores["cost_low"] < truth < scores["cost_high"] < scores["logged_cost_low"]
    assert not command.log
    assert re.match(r"cost .*95% interval .* trivial", command.run("eval model --data new"))


def test_a_learned_log_does_not_flatter_the_policy(command):
    """Every action is alike, but the model can learn each user's one event by heart."""
    draw = random.Random(0)
    lines = [
        f"{draw.randint(1, 4)}:{-draw.randrange(2)}:0.25 |user u{user}\n" for user in range(4000)
    ]
    write("".join(lines[:2000]), "monday")
    write("".join(lines[2000:3000]), "tuesday")
    run = command.json("online -d monday --cb 4 -f model")
    ours("-d tuesday -i model -f model")
    assert command.json("online -t -i model -d monday")["loss"] < -0.7
    scores = command.json("eval model --data monday")
    assert scores["ips_cost"] == pytest.approx(run["loss"], abs=1e-5)
    assert "has learned from" in command.log
    for part in (lines[:2000], lines[:1000], lines[1000:2000], lines[2000:]):
        scores = command.json(f"eval model --data {write(''.join(part))}")
        assert scores["progressive"] and scores["cost_low"] < -0.5 < scores["cost_high"]
    Path("packed").write_bytes(gzip.compress(Path("tuesday").read_bytes()))
    assert command.json("eval model --data packed")["progressive"]
    assert "progressive" not in command.json(f"eval model --data {write(''.join(lines[3000:]))}")


def test_a_policy_keeps_the_cost_that_it_had_while_learning(command):
    run = command.json(f"online -d {write(logged(300, 0)[0])} --cb_adf -q ua -f model")
    facts = command.json("info model")
    assert (facts["examples"], facts["progressive_loss"]) == (300, pytest.approx(run["loss"]))
    [axes] = plots.progress({"model": read_sparse("model")}).axes
    assert axes.get_ylabel() == "cost"
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(run["loss"])


def test_a_log_that_tells_little_gets_a_warning(command):
    learn("--cb_adf")
    command.run(f"eval model --data {write(logged(3000, 1, (0.5, 0.5, 0))[0])}")
    assert "has not tried about" in command.log
    command.run(f"eval model --data {write(logged(40, 1)[0])}")
    assert "go by its interval" in command.log
    unclicked = write(logged(2000, 1)[0].replace("0:1:", "0:0:"))
    assert command.json(f"eval model --data {unclicked}")["cost_low"] is None
    assert "has the same cost" in command.log
    write("shared |user u0\n|ad a0\n0:1:0.5 |ad a1\n\n")
    command.refuses("eval model --data data", "its cost is unknown")


@pytest.mark.slow
def test_a_model_of_vowpal_wabbit_is_estimated_as_ours(command):
    learn()
    vw("-d data --cb_explore_adf --epsilon 0.1 -q ua -f theirs --quiet")
    write(logged(500, 1)[0], "new")
    found, expected = (command.json(f"eval {own} --data new") for own in ("theirs", "model"))
    assert found == pytest.approx(expected, abs=1e-4)


def test_what_cannot_be_done_gets_one_line(command):
    learn()
    text = logged(20, 1)[0]
    write(text + "shared |user u1\n|ad a0\n", "cut")
    write(text + "0:1 |ad a0\n\n", "bad")
    write(re.sub(r"0:\S+", "", text), "unlabeled")
    write("", "empty")
    for line, cause in (
        ("eval model --data cut", "cut, line 102: the file is cut inside an event"),
        ("predict model --data cut", "cut inside an event"),
        ("eval model --data bad", "bad, line 101: "),
        ("eval model --data unlabeled", "no events with a cost"),
        ("predict model --data empty", "empty has no events"),
        ("predict model --data data --out said.npy", "write CSV"),
        ("predict model --data data --rejects lost.csv", "--lenient"),
        ("eval model --data data --threshold 0.5", "--threshold does not apply"),
        ("explain model --data data", "mptrain eval"),
        ("plot model --kind roc --data data", "mptrain eval"),
        ("report model", "mptrain eval"),
    ):
        command.refuses(line, cause)
    assert command.json("info model")["flags"].count("--cb_explore_adf") == 1


def test_the_service_answers_events(command, monkeypatch):
    learn()
    monkeypatch.setattr(served, "MAX_ANSWER_VALUES", 200)
    text = logged(12, 1)[0]
    bodies = text, json.dumps(text.split("\n\n")[:-1]), 2 * text, "\x1f\x8b"
    uploads = [Upload(body.encode("latin-1"), "text/plain") for body in bodies]
    *answers, long, packed = answers_of(read_any_model("model"), uploads)
    expected = command.rows(f"predict model --data {write(text)}")
    assert all(as_written(json.loads(answer.content)) == expected for answer in answers)
    assert "over 200 values" in str(long) and "Content-Encoding" in str(packed)
