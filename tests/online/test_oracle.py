"""Predictions against the real Vowpal Wabbit's, and the same bytes on 1, 2 and 3 workers."""

import random
import re
from pathlib import Path

import pytest

from tests.online.support import assert_as_vw, assert_close, examples, online, ours, vw, write

MODES = [
    "",
    "--sgd -l 0.05",
    "--adaptive -l 0.2",
    "--normalized -l 0.3",
    "--invariant -l 0.1",
    "--adaptive --normalized",
    "--adaptive --invariant -l 0.5",
    "--normalized --invariant -l 1",
]
LOSSES = {
    "squared": "real",
    "classic": "real",
    "hinge": "sign",
    "logistic": "sign",
    "quantile --quantile_tau 0.3": "real",
    "poisson": "count",
}
FEATURES = [
    "-q ui",
    "-q uu -q tu",
    "-q iu -q ui",
    "-q ::",
    "-q u:",
    "-q ' u'",
    "--cubic uit",
    "--cubic uiu",
    "--cubic :::",
    "--cubic u::",
    "--interactions uuit",
    "--ngram 3",
    "--ngram t2 -q tu",
    "--ignore t",
    "--ignore ui -q ut",
    "--keep it",
    "--noconstant",
    "--hash all",
    "--hash_seed 77",
    "-b 5",
    "-b 23 -q ut",
]
RATES = [
    "--power_t 0.3",
    "--power_t 0 -l 0.02",
    "--initial_t 5",
    "--sgd -l 0.05 --initial_t 20 --power_t 0.7",
    "--normalized --power_t 0.6 -l 0.2",
    "--l1 1e-4",
    "--l2 1e-3",
    "--l1 1e-4 --l2 1e-3 --sgd -l 0.1",
    "--min_prediction -0.5 --max_prediction 0.7",
    "--max_prediction 1",
    "-l 0",
    "-t",
]
PASSES = [
    "--passes 3",
    "--passes 3 --holdout_off --decay_learning_rate 0.7",
    "--passes 2 --holdout_period 3",
    "--passes 2 --holdout_after 700",
    "--passes 20 --early_terminate 2 -q ut",
    "--passes 3 --l1 1e-4 --l2 1e-4 --predict_only_model",
]
CASES = [
    *[(kind, f"--loss_function {loss} {mode}") for loss, kind in LOSSES.items() for mode in MODES],
    *[("real", flags) for flags in FEATURES + RATES],
    *[("real", f"-c -k {flags}") for flags in PASSES],
    ("sign", "--loss_function logistic --link logistic"),
    ("sign", "--loss_function logistic --link glf1"),
    ("sign", "--loss_function logistic --binary"),
    ("count", "--loss_function poisson --link poisson"),
    ("class", "--oaa 5"),
    ("class", "--oaa 7 -q ui --sgd -l 0.05"),
    ("class", "--oaa 5 --loss_function hinge --l2 1e-4"),
    ("class", "--oaa 5 --loss_function logistic --probabilities"),
    ("class", "--oaa 5 --loss_function logistic --link logistic"),
    ("class", "--oaa 5 --passes 3 -c -k"),
    ("sign", "--active --simulation"),
    ("sign", "--active --simulation --mellowness 0.01 --loss_function hinge"),
    ("sign", "--active --simulation --mellowness 0.003 --sgd -l 0.1 --passes 2 -c -k"),
    ("sign", "--active --simulation --mellowness 0.01 --random_seed 5"),
    ("sign", "--active --simulation --mellowness 0.1 --loss_function logistic --binary"),
]


@pytest.mark.parametrize(("labels", "flags"), CASES)
def test_generated_examples(labels, flags, pools):
    assert_as_vw(f"-d {write(examples(labels))} {flags}", pools)


@pytest.mark.parametrize(
    "flags", ["-q ab", "-q aa", "--cubic baa", "--cubic aab", "--interactions bbba"]
)
def test_namespaces_of_every_length_around_a_vector(flags, pools):
    draw = random.Random(0)

    def features(count):
        return " ".join(f"f{n}:{draw.uniform(0.5, 1):.2f}" for n in draw.sample(range(40), count))

    lines = [f"{draw.random():.2f} |a {features(n % 19)} |b {features(n % 4)}\n" for n in range(76)]
    assert_as_vw(f"-d {write(''.join(lines))} -l 0.01 {flags}", pools)


@pytest.mark.parametrize("seed", range(24))
def test_random_combinations(seed, pools):
    draw = random.Random(seed)
    loss = draw.choice(["squared", "logistic"])
    # With thousands of products in an example, float32 rounding alone passes the tolerance.
    features = [flags for flags in FEATURES[:-2] if not re.search("cubic.*:", flags)]
    parts = [*draw.sample(features, 2), draw.choice([MODES[0], *MODES[6:]])]
    parts += [draw.choice(["", "--l1 1e-5", "--l2 1e-4"]), draw.choice(["", "-c -k --passes 2"])]
    data = write(examples(LOSSES[loss], 500, seed))
    own = f"--shard-features {draw.choice([1, 40, 4096])}"
    assert_as_vw(f"-d {data} --loss_function {loss} {' '.join(parts)}", pools, own)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("0001.dat", ""),
        ("0001.dat", "-l 20 --initial_t 128000 --power_t 1 --passes 8 --invariant --ngram 3"),
        ("0001.dat", "-q ff -b 20"),
        ("0002.dat", ""),
        ("0002.dat", "--sgd -l 0.1 -q Tf"),
        ("0002.dat", "--loss_function quantile"),
        ("3parity", "--cubic fff --passes 30 --holdout_off"),
        ("xxor.dat", "--interactions abc --passes 10 --holdout_off"),
        ("multiclass", "--oaa 10 --passes 10 --holdout_off"),
        ("poisson.dat", "--loss_function poisson --link poisson --passes 5"),
        ("tagged_data.dat", ""),
        ("rcv1_small.dat", ""),
        ("rcv1_small.dat", "--loss_function logistic --l1 1e-6 --passes 4"),
        ("rcv1_small.dat", "--loss_function hinge --binary"),
        ("rcv1_small.dat", "--active --simulation --mellowness 0.01"),
        ("rcv1_multiclass.dat", "--oaa 2 --loss_function logistic --probabilities"),
    ],
)
def test_real_files(name, flags, pools, real_data):
    assert_as_vw(f"-d {real_data / 'vw' / name} {flags} --cache_file cache -k", pools)


@pytest.mark.parametrize(("labels", "flags"), [("real", "--link glf1"), ("class", "--oaa 5")])
def test_raw_predictions(labels, flags):
    flags += f" -d {write(examples(labels))}"
    vw(f"{flags} -r their-raw --quiet")
    ours(f"{flags} -r our-raw")
    assert_close(Path("our-raw").read_text(), Path("their-raw").read_text())


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("real", "-q ui"),
        ("bit", "-P 100"),
        ("sign", "--loss_function logistic -P 1.5"),
        ("sign", "--loss_function hinge --binary"),
        ("bit", "--loss_function quantile"),
        ("count", "--loss_function poisson"),
        ("class", "--oaa 5"),
        ("real", "--passes 5 -c -k"),
        ("sign", "--active --simulation --mellowness 0.01"),
        ("real", "-t"),
    ],
)
def test_progress_table_and_summary(labels, flags, capfd):
    def report():
        text = capfd.readouterr().err
        return re.sub(r"(?m)^(warning|\[).*\n", "", text[text.index("average  since") :])

    flags += f" -d {write(examples(labels))}"
    vw(flags)
    expected = report()
    assert online(flags) == 0
    found = report()
    # The AUC and the calibration follow the last of the oracle's lines.
    assert_close(found.partition("AUC = ")[0], expected)
    assert found.splitlines()[:3] == expected.splitlines()[:3]


@pytest.mark.parametrize(
    ("labels", "flags"),
    [("real", ""), ("real", "-q ui --cubic uit --sgd -l 0.01"), ("class", "--oaa 5")],
)
def test_audit(labels, flags, capfd):
    def by_name(text):
        """Items that tie within rounding may swap places."""
        return "\n".join(" ".join(sorted(line.split("\t"))) for line in text.splitlines())

    flags += f" -d {write(examples(labels, 60))} --audit --quiet"
    vw(flags)
    expected = capfd.readouterr().out
    assert online(flags) == 0
    assert_close(by_name(capfd.readouterr().out), by_name(expected))


@pytest.mark.parametrize("flag", ["--readable_model", "--invert_hash"])
@pytest.mark.parametrize("flags", ["", "--sgd -l 0.1 -q ui", "--predict_only_model --l1 1e-4"])
def test_models_as_text(flag, flags):
    def rows(name):
        lines = Path(name).read_text().splitlines()
        return "\n".join(line for line in lines if re.search(r"(^|:)\d+:[-\d]", line))

    flags += f" -d {write(examples('real', 200))} --quiet {flag}"
    vw(f"{flags} their-model")
    ours(f"{flags} our-model")
    assert_close(rows("our-model"), rows("their-model"))
