"""Binary models of the real Vowpal Wabbit, both ways."""

import random
import re
from pathlib import Path

import pytest

from mptrain import OnlineLearner
from mptrain.errors import InputError, RunError
from mptrain.online.model.vw_header import Header, encode_header
from tests.online.support import assert_close, examples, halves, online, ours, refusal, vw, write

LOGISTIC = "--loss_function logistic"
GENTLE = "--adaptive --normalized -l 0.02"
# Labels, the flags that a model keeps, and those that must be given again.
MODELS = [
    ("real", "", ""),
    ("real", "-q ui --cubic uit", ""),
    ("real", "--ngram 2 --ngram t3", ""),
    ("class", "--oaa 5", f"{LOGISTIC} --probabilities"),
    ("real", "--ftrl", "--ftrl_alpha 0.1 --l1 0.2"),
    ("real", "--coin", ""),
    ("sign", f"--lrq ut2 {GENTLE}", LOGISTIC),
]
MORE_MODELS = [
    ("real", "--sgd -l 0.01 --power_t 0.3", "--l1 1e-4 --l2 1e-3"),
    ("real", "--normalized -l 0.1 -b 12 --hash all --hash_seed 3 --noconstant", ""),
    ("real", "--adaptive -l 0.2 -b 12", "--initial_t 2"),
    ("real", "-q :: --interactions uuit --ignore t", ""),
    ("real", "--keep ut -b 22", "--loss_function quantile"),
    ("real", r"-q '\x20u'", ""),
    ("sign", "--link logistic", LOGISTIC),
    ("sign", "--binary", "--loss_function hinge"),
    ("class", "--oaa 5 --coin -q ui", f"{LOGISTIC} --probabilities"),
    ("class", "--oaa 5 --lrq ut2 --ftrl", f"{LOGISTIC} --probabilities"),
    ("sign", f"--lrq ut2 --lrq it1 --lrqdropout {GENTLE}", LOGISTIC),
    ("sign", f"--lrqfa ut2 {GENTLE}", LOGISTIC),
]


@pytest.mark.parametrize("form", ["", pytest.param("--predict_only_model", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("labels", "kept", "repeated"),
    [*MODELS, *(pytest.param(*row, marks=pytest.mark.slow) for row in MORE_MODELS)],
)
def test_a_model_moves_both_ways(labels, kept, repeated, form):
    first, second = halves(labels, 300)
    if "--loss_function" not in repeated:
        repeated += " --loss_function squared"
    # In the time that it saves, Vowpal Wabbit counts unlabeled lines, which it otherwise does not.
    write(re.sub(r"(?m)^ .*\n", "", Path(first).read_text()), first)
    making = f"-d {first} {kept} {repeated} {form} --quiet"
    vw(f"{making} -f from-vw")
    ours(f"{making} --vw_model for-vw")
    for use in ("-t", ""):
        going_on = f"-d {second} {repeated} {use} --quiet -i"
        expected = vw(f"{going_on} from-vw")
        assert_close(ours(f"{going_on} from-vw"), expected)
        assert_close(vw(f"{going_on} for-vw"), expected)


def test_a_round_trip_through_our_format_changes_no_prediction_of_vw():
    first, second = halves("real", 200)
    vw(f"-d {first} --coin -q ui --id mine -f original --quiet")
    assert online("-i original --no_stdin -f model") == 0
    assert online("-i model --no_stdin --vw_model copy") == 0
    assert vw(f"-d {second} -i copy --quiet") == vw(f"-d {second} -i original --quiet")


def test_a_model_without_its_state_moves_too():
    test_a_model_moves_both_ways("real", "-q ui", "--l1 1e-4", "--predict_only_model")


def test_classes_from_0_stay_so_in_vw():
    ours(f"-d {write('0 |a x' + chr(10) + '1 |a y')} --oaa 2 --vw_model model")
    assert vw(f"-d {write('|a x' + chr(10) + '|a y')} -i model -t --quiet").split() == ["0", "1"]


@pytest.mark.parametrize("flags", ["-q ' u'", "--active --simulation --mellowness 0.01"])
def test_models_that_only_mptrain_may_open(flags):
    """Vowpal Wabbit cannot parse the first again, and would open a port for the second."""
    first, second = halves("sign", 200)
    vw(f"-d {first} {flags} -f model --quiet")
    ours(f"-d {first} {flags} -f own --vw_model copy")
    assert_close(ours(f"-d {second} -i model -t"), ours(f"-d {second} -i own -t"))
    assert b"--active" not in Path("copy").read_bytes()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--nn 2", "uses --nn, which mptrain online does not have"),
        ("--pistol", "uses --pistol,"),
        ("--ngram 2 --skips 1", "uses --skips,"),
        ("--affix +2a --spelling a", "uses --affix, --spelling,"),
        ("--oaa 2 --lrqfa ab2", "--lrqfa and --oaa cannot move"),
    ],
)
def test_an_option_that_we_lack_is_named(flags, cause, capsys):
    vw(f"-d {write('1 |a x')} {flags} -f model --quiet")
    assert cause in refusal("-d data -i model", capsys)


def test_a_model_cannot_name_a_file(capsys):
    write(encode_header(Header(0, 1, 8, [], b" --final_regressor stolen")) + b"\0", "model")
    assert "uses --final_regressor" in refusal(f"-d {write('1 |a x')} -i model", capsys)
    assert not Path("stolen").exists()


def test_another_version_is_refused_with_advice(capsys):
    vw(f"-d {write('1 |a x')} -f model --quiet")
    write(Path("model").read_bytes().replace(b"9.11.9", b"8.11.0"), "model")
    assert "Vowpal Wabbit 8.11.0" in (line := refusal("-d data -i model", capsys))
    assert "--readable_model" in line


@pytest.mark.parametrize("step", [16, pytest.param(1, marks=pytest.mark.slow)])
def test_a_cut_file_is_refused_unless_it_ends_with_a_slot(step):
    vw(f"-d {write('1 |a x')} -b 4 --ngram 2 -f good --quiet")
    whole = Path("good").read_bytes()
    accepted = []
    for size in range(len(whole) % step, len(whole), step):
        try:
            ours(f"-d data -t -i {write(whole[:size], 'cut')}")
            accepted.append(len(whole) - size)
        except InputError as error:
            assert "cut" in str(error) and "\n" not in str(error)
    assert accepted == [32, 16]


@pytest.mark.slow
def test_a_damaged_file_is_refused_or_harmless():
    data = write(examples("class", 3))
    vw(f"-d {data} --oaa 5 --lrq ut1 -q ui --ngram 2 -b 8 -f good --quiet")
    whole = Path("good").read_bytes()
    header_end = whole.index(b"\0\4\0\0\0") + 9
    draw = random.Random(0)
    outcomes = set()
    for at in range(11, header_end + 160):
        damaged = bytearray(whole)
        damaged[at] ^= draw.choice([1, 0x40, 0x7F, 0xFF])
        try:
            outcomes.add(
                ours(f"-d {data} -i {write(damaged, 'bad')} --loss_function squared").count("\n")
            )
            assert at >= header_end
        except (InputError, RunError) as error:
            assert "\n" not in str(error)
            outcomes.add(None)
    assert outcomes == {None, 3}


def test_only_vw_model_may_replace_a_model_of_vw(capsys):
    vw(f"-d {write('1 |a x')} -f model --quiet")
    before = Path("model").read_bytes()
    assert "-f would write model" in refusal("-d data -i model -f model", capsys)
    assert "--vw_model would write data" in refusal("-d data --vw_model data", capsys)
    assert Path("model").read_bytes() == before
    assert online("-d data -i model --vw_model model --loss_function hinge --delay 1") == 0
    printed = capsys.readouterr().err
    assert "no place for --loss_function hinge" in printed and "--delay holds back" in printed


@pytest.mark.parametrize(
    ("flags", "cause"), [("--ngram a100", "--ngram"), ("--oaa 2 --lrqfa ab2", "--lrqfa")]
)
def test_what_vw_would_misread_is_refused_before_learning(flags, cause, capsys):
    assert cause in refusal(f"-d {write('1 |a x')} {flags} --vw_model model", capsys)


@pytest.mark.parametrize("form", ["", "--predict_only_model"])
def test_a_model_of_sparse_weights_loads_and_a_repeated_slot_does_not(form, capsys):
    first, second = halves("real", 200)
    vw(f"-d {first} -q ui --sparse_weights {form} -f model --quiet")
    assert_close(ours(f"-d {second} -i model -t"), vw(f"-d {second} -i model -t --quiet"))
    whole = Path("model").read_bytes()
    record = 8 if form else 16
    write(whole + whole[-3 * record : -2 * record], "model")
    assert "it has a slot twice" in refusal(f"-d {second} -i model -t", capsys)


@pytest.mark.parametrize("model", ["binary", "text", "converted", "converted-text"])
def test_training_a_model_of_vw_needs_its_loss(model, capsys):
    first, second = halves("sign", 200)
    vw(f"-d {first} {LOGISTIC} -f binary --readable_model text --quiet")
    assert online("-i binary --no_stdin -f converted --readable_model converted-text") == 0
    assert "give --loss_function" in refusal(f"-d {second} -i {model} -f new --quiet", capsys)
    assert not Path("new").exists()
    learner = OnlineLearner(f"-i {model}")
    assert learner.predict("1 |user u1") == pytest.approx(
        float(ours(f"-d {write('|user u1')} -i {model}")), abs=1e-6
    )
    with pytest.raises(InputError, match="give --loss_function"):
        learner.learn("1 |user u1")
    expected = vw(f"-d {second} -i binary {LOGISTIC} --quiet")
    assert_close(ours(f"-d {second} -i {model} {LOGISTIC} -f new"), expected)
    assert online(f"-d {second} -i new") == 0
