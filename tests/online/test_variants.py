"""`--ftrl`, `--coin`, `--lrq` and `--lrqfa`: against the real Vowpal Wabbit, and their guards."""

import itertools
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

from mptrain import OnlineLearner
from mptrain.cli.main import main
from mptrain.online import pipeline
from tests.online.support import (
    assert_as_vw,
    assert_close,
    examples,
    online,
    ours,
    refusal,
    vw,
    write,
)

SLOW = pytest.mark.slow
LOGISTIC = "--loss_function logistic"
CLASSES = f"--oaa 5 {LOGISTIC} --probabilities"
# Products of weights amplify rounding, above all that of the invariant step, so that Vowpal Wabbit
# drifts from itself if -l changes in its last bit. Most low-rank cases take gentler steps.
GENTLE = f"{LOGISTIC} --adaptive --normalized -l 0.02"
CASES = [
    ("real", "--ftrl"),
    ("sign", "--ftrl --loss_function hinge"),
    ("sign", f"--ftrl {LOGISTIC} --ftrl_alpha 0.1 --ftrl_beta 0.2 --l1 0.5 --l2 1 -q ut --ngram 2"),
    ("class", f"--ftrl {CLASSES}"),
    ("real", "--coin"),
    ("real", "--coin --ftrl_alpha 2 --ftrl_beta 0.3 -q ut --passes 3 -c -k"),
    ("sign", f"--coin {LOGISTIC} --binary"),
    ("class", f"--coin {CLASSES}"),
    ("sign", f"--lrq ut3 --lrq iu2 {LOGISTIC} -l 0.1"),
    ("sign", f"--lrq ut2 {GENTLE} --ngram 3 --passes 3 -c -k"),
    ("sign", f"--lrq ut2 {GENTLE} -q ut"),
    ("sign", f"--lrq uu3 --lrq it2 --lrqdropout --random_seed 7 {GENTLE} --passes 2 -c -k"),
    ("real", "--lrq ut2 --sgd -l 0.05"),
    ("class", f"--lrq ut2 {CLASSES}"),
    ("sign", f"--lrq ut2 --ftrl --ftrl_alpha 0.1 {LOGISTIC}"),
    ("sign", f"--lrqfa ut3 {GENTLE}"),
]
LONG_CASES = [
    *[
        (labels, f"{rule} {more}")
        for rule in ("--ftrl --ftrl_alpha 0.1", "--coin")
        for labels, more in [
            ("real", "--loss_function classic"),
            ("real", "--loss_function quantile --quantile_tau 0.3"),
            ("count", "--loss_function poisson --link poisson"),
            ("sign", f"{LOGISTIC} -q :: --noconstant"),
            ("sign", f"{LOGISTIC} --cubic uit --ignore ' ' -b 8"),
            ("sign", f"{LOGISTIC} --passes 20 --early_terminate 2 -c -k"),
            ("real", "--min_prediction -0.5 --max_prediction 0.7 --initial_t 3"),
            ("class", "--oaa 5 -q ui"),
            ("class", f"{CLASSES} --lrq ut2 -q ui"),
            ("real", "-t"),
        ]
    ],
    *[
        ("sign", f"{rank} {more}")
        for rank in ("--lrq ut2", "--lrq ' i5' --lrqdropout", "--lrqfa ti2")
        for more in [
            f"{LOGISTIC} --adaptive -l 0.05",
            f"{LOGISTIC} --normalized -l 0.02",
            f"{LOGISTIC} --ftrl --ftrl_alpha 0.1 --binary",
            f"{GENTLE} --power_t 0.3 --initial_t 2",
            f"{GENTLE} --l1 1e-5 --l2 1e-4",
            f"{LOGISTIC} --adaptive -l 0.01 -q ii --cubic uit",
            f"{GENTLE} -q ::",
            f"{GENTLE} --ignore t",
            f"{GENTLE} --hash all --noconstant -b 7",
        ]
    ],
]


@pytest.mark.parametrize(
    ("labels", "flags"), [*CASES, *(pytest.param(*case, marks=SLOW) for case in LONG_CASES)]
)
def test_generated_examples(labels, flags, pools):
    assert_as_vw(f"-d {write(examples(labels, 500))} {flags}", pools)


@SLOW
@pytest.mark.parametrize("flags", ["--ftrl", "--coin"])
def test_real_text(flags, pools, real_data):
    assert_as_vw(f"-d {real_data / 'vw' / 'rcv1_small.dat'} {LOGISTIC} {flags}", pools)


def fields(sizes, count):
    """Lines with a namespace of each size, named a, b and so on."""
    draw = random.Random(0)
    lines = []
    for _ in range(count):
        spaces = [
            f"|{name} " + " ".join(f"{n}:{draw.uniform(0.1, 1):.2f}" for n in range(start, end))
            for name, size in zip("abc", sizes, strict=False)
            for start in [draw.randrange(20)]
            for end in [start + size]
        ]
        lines.append(f"{draw.choice([-1, 1])} {' '.join(spaces)}\n")
    return "".join(lines)


@pytest.mark.parametrize("more", ["", "--lrqdropout", "--adaptive"])
def test_wide_examples_outgrow_the_lists(more, pools):
    flags = f"-d {write(fields([37, 45], 12))} --lrq ab4 {LOGISTIC} -l 0.001 {more}"
    assert_as_vw(f"{flags} --min_prediction -900 --max_prediction 900", pools)


def weights_by_name(path):
    rows = [line.split(":") for line in Path(path).read_text().splitlines() if "^" in line]
    return {name: float(values.split()[0]) for name, _, values in rows}


def test_three_fields_take_the_gradient_steps_of_their_model():
    """Vowpal Wabbit's second update goes to the wrong slots here, so the reference is NumPy."""
    line = "1 |a x:0.5 |b x:2 |c x:-1\n"
    flags = (
        "-b 10 --lrqfa abc2 --sgd --power_t 0 --noconstant --min_prediction -9 --max_prediction 9"
    )
    vw(f"-d {write(line * 2)} {flags} -l 0.01 -f model --quiet")
    assert_close(
        ours("-d data -i model -t --invert_hash before"), vw("-d data -i model -t --quiet")
    )
    ours(f"-d {write(line)} -i model {flags} -l 0.1 --loss_function squared --invert_hash after")
    weights = weights_by_name("before")
    values = {"a": 0.5, "b": 2, "c": -1}
    for side in (1, 0):
        gradient = {f"{name}^x": value for name, value in values.items()}
        for pair, factor in itertools.product(itertools.combinations("abc", 2), (1, 2)):
            fixed, free = (
                f"lrq^{pair[one]}^x^{2 * 'abc'.index(pair[1 - one]) + factor}"
                for one in (side, 1 - side)
            )
            gradient[free] = weights[fixed] * values[pair[0]] * values[pair[1]]
        error = sum(weights[name] * value for name, value in gradient.items()) - 1
        weights |= {name: weights[name] - 0.2 * error * value for name, value in gradient.items()}
    found = weights_by_name("after")
    assert found == pytest.approx(weights, abs=1e-4) and len(found) >= 15


def test_each_class_has_its_own_field_factors():
    """In Vowpal Wabbit the fixed side is always the first class's, which cannot learn this."""
    lines = [f"{1 + (a + b) % 3} |a {a} |b {b}\n" for a in range(3) for b in range(3)]
    ours(f"-d {write(''.join(lines))} --oaa 3 --lrqfa ab3 --passes 200 --holdout_off -f model")
    assert ours("-d data -i model -t").split() == [line[0] for line in lines]


@pytest.mark.parametrize("flags", ["--ftrl -q ui", "--coin"])
def test_audit_gives_each_prediction_once(flags, capfd):
    """Vowpal Wabbit audits a line again as it learns, so it is compared while it only predicts."""

    def by_name():
        lines = capfd.readouterr().out.splitlines()
        return "\n".join(" ".join(sorted(line.split("\t"))) for line in lines)

    data = f"-d {write(examples('real', 40))} --quiet"
    vw(f"{data} {flags} -f model")
    vw(f"{data} -i model -t --audit")
    expected = by_name()
    assert online(f"{data} -i model -t --audit") == 0
    assert_close(by_name(), expected)
    assert online(f"{data} {flags} --audit") == 0
    assert_close("\n".join([*by_name().splitlines()[::2], ""]), ours(f"{data} {flags}"))


def test_invert_hash_names_the_factors_as_vw_does():
    flags = f"-d {write(fields([2, 3], 20))} --lrq ab2 {GENTLE} --quiet --invert_hash"
    vw(f"{flags} their-model")
    ours(f"{flags} our-model")
    expected = weights_by_name("their-model")
    assert weights_by_name("our-model") == pytest.approx(expected, abs=1e-4)
    assert "lrq^b^9^2" in expected


@pytest.mark.parametrize("flags", ["--ftrl", "--coin", "--lrq ab2", "--lrqfa ab2 --coin"])
def test_extreme_values_leave_a_finite_model(flags):
    values = ["1e-30", "1e-19", "1", "1e9", "1e19", "inf"]
    lines = [
        f"{label} |a x:{one} y |b z:{other} w\n"
        for label in ("1", "-1e30", "1 1e30")
        for one, other in itertools.product(values, repeat=2)
    ]
    printed = ours(f"-d {write(''.join(lines))} {flags} -f model --lenient")
    assert np.isfinite(np.array(printed.split(), float)).all()
    assert ours("-d data -i model -t --quiet").count("\n") == len(lines)


@pytest.mark.parametrize("flags", ["--coin", "--lrq ut2 --lrqdropout"])
def test_a_pickled_learner_goes_on_as_the_command_does(flags):
    lines = [line for line in examples("real", 100).splitlines() if line]
    learner = OnlineLearner(f"{flags} --quiet")
    found = list(learner.learn(lines[:51]))
    learner.predict(lines[0])
    found += list(pickle.loads(pickle.dumps(learner)).learn(lines[51:]))
    printed = ours(f"-d {write(chr(10).join(lines))} {flags}")
    expected = [float(line.split()[0]) for line in printed.splitlines()]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_hogwild_ftrl_learns_as_well(pools):
    flags = f"-d {write(examples('sign', 3000))} --ftrl {LOGISTIC} --binary"
    alone, together = (
        np.array(ours(f"{flags} {more}", pools[1]).split()) for more in ("", "--hogwild")
    )
    assert (alone == together).mean() > 0.85


def test_only_these_learners_need_their_kernel(monkeypatch):
    compiled = []
    monkeypatch.setattr(pipeline, "compile_missing", compiled.extend)
    for flags, needed in (("-q ab", False), ("--ftrl", True)):
        ours(f"-d {write('1 |a x')} {flags}")
        assert (pipeline.VARIANT in compiled) == needed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--ftrl --coin", "--ftrl cannot be used with --coin"),
        ("--coin --adaptive", "--coin cannot be used with --adaptive"),
        ("--ftrl --delay 2", "--ftrl cannot be used with --delay"),
        ("--coin --active --simulation", "--coin cannot be used with --active"),
        ("--ftrl_alpha 2", "--ftrl_alpha 2.0 needs --ftrl or --coin"),
        ("--ftrl --ftrl_alpha 0", "--ftrl_alpha must be"),
        ("--lrqdropout", "--lrqdropout needs --lrq"),
        ("--lrq ab", "--lrq takes two namespace indices and a rank"),
        ("--lrq a:2", "--lrq takes"),
        ("--lrq ab0", "--lrq takes"),
        ("--lrqfa aba2", "--lrqfa takes two or more different"),
        ("--lrqfa a2", "--lrqfa takes"),
        ("--lrqfa ab2 --lrqfa cd2", "only once"),
        ("--lrq ab2 --lrqfa ab2", "exclude each other"),
        ("--lrq ab16 -b 4", "--lrq needs 17 slots for each feature"),
        ("--lrq ab2 --audit", "--lrq cannot be used with --audit"),
        ("--lrqfa ab2 --hogwild", "--lrqfa cannot be used with --hogwild"),
        ("-i model --ftrl", "--ftrl is given, but the model was made without it"),
        ("-i model --lrq ab3", "--lrq is ab3, but the model was made with ab2"),
    ],
)
def test_what_cannot_work_is_refused_by_name(flags, cause, capsys):
    write("1 |a x")
    if flags.startswith("-i"):
        ours("-d data --lrq ab2 -b 8 -f model")
    assert cause in refusal(f"-d data {flags}", capsys)


@SLOW
def test_a_sweep_varies_the_learners():
    write(examples("sign", 100))
    grid = ["--grid", "lrq=ut1,ut2", "--grid", "ftrl_alpha=1,2"]
    job = ["online", "data", "--coin", "--vw_model", "m.vw"]
    assert main(["sweep", "--out", "runs", *grid, "--", *job]) == 0
    models = {path.read_bytes() for path in Path("runs").glob("job-*/m.vw")}
    assert len(models) == 4
