"""Logs that are damaged, cut or untidy, and flags that cannot go together."""

import gzip
import random
from pathlib import Path

import pytest

from mptrain.errors import InputError
from mptrain.online.daemon.flags import FLAGS as DAEMON_FLAGS
from mptrain.online.flags import FLAGS
from mptrain.online.missing import ADVICE, MISSING
from tests.online.costs.logs import events, log
from tests.online.support import online, ours, refusal, start, write

EVENT = "shared |user anna\n|item boots\n0:-1:0.25 |item scarf\n|item hat\n\n"
LINE = "2:-1:0.25 |user anna\n"
GOOD = {
    "--cb_explore_adf": EVENT,
    "--cb 3": LINE,
    "--csoaa 3": "1:1 2:0 |user anna\n",
    "--csoaa_ldf m": "1:1 |item boots\n2:0 |item hat\n\n",
}
# The flags, a bad event, which of its lines is at fault, and the cause.
FAULTS = [
    ("--cb_explore_adf", "|item a\n0:1 |item b\n\n", 2, "the cost in '0:1' has no probability"),
    ("--cb_explore_adf", "0:1:0 |item b\n\n", 1, "no probability above 0"),
    ("--cb_explore_adf", "0:1:0.5 |item a\n|item b\n0:0:0.5 |item c\n\n", 3, "a second cost"),
    ("--cb_explore_adf", "|item a\n0:nan:0.5 |item b\n\n", 2, "'0:nan:0.5' is malformed"),
    ("--cb_explore_adf", "0:1,5:0,5 |item b\n\n", 1, "'0:1,5:0,5' is malformed"),
    ("--cb_explore_adf", "0:1:0.5\t|item b\n\n", 1, "a space follows it"),
    ("--cb_explore_adf", "0:1:0.5|item b\n\n", 1, "it is a tag and not a label"),
    ("--cb_explore_adf", "shared|user bo\n0:1:0.5 |item b\n\n", 1, "it is a tag and not a label"),
    ("--cb_explore_adf", EVENT[:-1] + EVENT, 5, "a shared line must follow a blank one"),
    ("--cb_explore_adf", "shared |user bo\n\n", 1, "no action follows the shared line"),
    ("--cb 3", "1:1 |user bo\n", 1, "no probability above 0"),
    ("--cb 3", "1:1:0.5 2:0:0.5 |user bo\n", 1, "a second cost"),
    ("--cb 3", "0:1:0.5 |user bo\n", 1, "number the actions or classes from 1"),
    ("--cb 3", "4:1:0.5 |user bo\n", 1, "out of range"),
    ("--csoaa 3", "1:1 4:0 |user bo\n", 1, "out of range"),
    ("--csoaa 3", "1:1:0.5 |user bo\n", 1, "a class's is class:cost"),
    ("--csoaa_ldf m", "1:1 |item a\n2 |item b\n\n", 1, "only some of the event's classes"),
]


@pytest.mark.parametrize(("flags", "bad", "line", "cause"), FAULTS)
def test_one_bad_event_stops_the_run_at_its_line(flags, bad, line, cause, capsys):
    before = GOOD[flags] * 3
    write(before + bad + before)
    message = refusal(f"-d data {flags} -f model -p answers --quiet", capsys)
    assert f"data, line {before.count(chr(10)) + line}: " in message and cause in message
    assert not Path("model").exists() and not Path("answers").exists()


@pytest.mark.parametrize(("flags", "bad", "line", "cause"), FAULTS)
def test_lenient_learns_nothing_from_it(flags, bad, line, cause, caplog):
    good = GOOD[flags] * 3
    ours(f"-d {write(good + bad + good)} {flags} --lenient --readable_model with --quiet")
    assert f"line {good.count(chr(10)) + line}: " in caplog.text and cause in caplog.text
    ours(f"-d {write(good + good)} {flags} --readable_model without --quiet")
    assert Path("with").read_text() == Path("without").read_text()


@pytest.mark.parametrize("more", ["", "-c", "-t"])
def test_the_line_is_right_far_into_a_file_on_any_workers(more, pools):
    write(EVENT * 4000 + "|item a\n0:1 |item b\n\n" + EVENT * 1000)
    for pool in pools:
        with pytest.raises(InputError, match="line 20002: the cost in"):
            ours(f"-d data --cb_explore_adf {more} --quiet", pool)


def test_a_file_that_is_cut_anywhere_in_an_event_gets_one_line(capsys):
    whole = EVENT * 12
    for size in range(1, len(EVENT) - 2):
        kept = EVENT[:size]
        status = online(f"-d {write(whole + kept)} --cb_explore_adf --ignore u --quiet")
        (message,) = capsys.readouterr().err.splitlines()
        assert f"data, line {60 + len(kept.splitlines())}: " in message and "cut" in message
        # With every action begun, the event may be whole, and lack only its line feeds.
        assert status == (0 if kept.count("|") == 4 else 2)


def test_a_short_file_that_may_be_cut_gets_a_warning(capsys):
    cut = EVENT.removesuffix("|item hat\n\n")
    assert online(f"-d {write(EVENT + cut)} --cb_explore_adf --quiet") == 0
    assert "line 8: no blank line ends the last event" in capsys.readouterr().err


def test_a_cut_gzip_names_the_event_that_it_ends_in(capsys):
    write(gzip.compress(log("--cb_adf").encode())[:-2000])
    assert "cannot read data, line " in refusal("-d data --cb_adf -f model --quiet", capsys)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n\n", "\n \t\n\n").encode(),
        lambda text: text.replace("\n", " \n").encode(),
        lambda text: text.replace("shared", "Shared").encode(),
        lambda text: f"\ufeff\n\n{text}".encode(),
        lambda text: text[:-1].encode(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_a_log_as_people_save_it_gets_the_same_answers(rewrite, caplog):
    text = log("--cb_adf", 100) + EVENT.replace("hat\n", "hat\n" + "|item cap\n" * 3)
    flags = "--cb_explore_adf -q ui --quiet"
    assert ours(f"-d {write(rewrite(text))} {flags}") == ours(f"-d {write(text)} {flags}")
    assert not caplog.text


@pytest.mark.parametrize("flags", ["--cb_explore_adf --cb_type dr", "--cb 4", "--csoaa_ldf m"])
def test_damaged_bytes_are_refused_or_leave_the_answers_finite(flags):
    draw = random.Random(0)
    outcomes = set()
    for attempt in range(40):
        text = bytearray("".join(events(flags, 12, attempt)).encode())
        for _ in range(draw.randint(1, 6)):
            at = draw.randrange(len(text))
            junk = [b"", b"\n", b"\n\n", b":", b"|", b" ", b"\0", b"9" * 30, b":1e30", b"shared "]
            text[at : at + draw.randint(0, 3)] = draw.choice(junk)
        try:
            answers = ours(f"-d {write(text)} {flags} -q :: -b 8 {'--lenient' * (attempt % 2)}")
            assert "nan" not in answers and "inf" not in answers
            outcomes.add("answered")
        except InputError as error:
            assert ", line " in str(error) and "\n" not in str(error)
            outcomes.add("refused")
        Path("ours").unlink(missing_ok=True)
    assert outcomes == {"answered", "refused"}


@pytest.mark.slow
def test_a_pipe_gets_each_answer_when_its_event_ends():
    with start("--cb_explore_adf --epsilon 0.3 -p - --quiet") as process:
        answers = []
        for _ in range(2):
            process.stdin.write(EVENT.encode())
            process.stdin.flush()
            answers.append(process.stdout.readline() + process.stdout.readline())
        process.stdin.close()
    assert answers == [b"0:0.333333,1:0.333333,2:0.333333\n\n", b"1:0.8,0:0.1,2:0.1\n\n"]


@pytest.mark.parametrize(
    ("flags", "text", "cause"),
    [
        ("", EVENT, "it starts an event of --cb_explore_adf"),
        ("", LINE, "with a line for each event --cb_explore K"),
        ("--oaa 3", GOOD["--csoaa 3"], "needs --csoaa K"),
        ("--cb 3", EVENT, "needs --cb_explore_adf"),
        ("--cb_adf", LINE * 2, "put a blank line between events"),
        ("--cb 3", "1 |a x\n", "no event had a cost"),
        ("--cb_adf", EVENT.replace("0.25", "25") * 2, "'0:-1:25' is above 1"),
        ("--cb_adf --epsilon 0.1", EVENT, "--epsilon needs --cb_explore_adf"),
        ("--cb_explore_adf --epsilon 5", EVENT, "--epsilon"),
        ("--cb_explore_adf --squarecb --cb_type dr", EVENT, "--squarecb needs --cb_type mtr"),
        ("--cb_adf --cb_type dm", EVENT, "mtr, ips or dr"),
        ("--cb_adf --coin", EVENT, "cannot be used with --coin"),
        ("--cb 3 --csoaa 3", LINE, "cannot be used with --csoaa"),
        ("--classweight spam:2", "1 |a x\n", "as in 1:5"),
        ("--cb_explore_adf --bag 5", EVENT, "--bag (explore with --epsilon or --squarecb)"),
    ],
)
def test_flags_that_do_not_fit_get_one_line(flags, text, cause, capsys):
    assert cause in refusal(f"-d {write(text)} {flags} -f model --quiet", capsys)


def test_every_flag_of_vw_is_taken_or_has_its_advice():
    from vowpalwabbit.pyvw import get_all_vw_options

    groups = (group for groups in get_all_vw_options().values() for _, group in groups)
    options = [option for group in groups for option in group]
    theirs = {f"--{option.name}" for option in options}
    theirs |= {f"-{option.short_name}" for option in options if option.short_name}
    taken = {name for names, *_ in FLAGS for name in names.split()} | {"-h", "--help"}
    taken |= {f"--{name}" for name, *_ in DAEMON_FLAGS}
    assert theirs - taken == set(MISSING)


def test_each_missing_flag_is_refused_by_its_name(capsys):
    for advice, names in ADVICE.items():
        flags = [f"--{name}" for name in names.split()]
        ending = ", ".join(flags) + (f" ({advice})" if advice else "")
        assert refusal(" 1 ".join(flags), capsys).endswith(f"does not have {ending}")


@pytest.mark.parametrize(
    ("flags", "is_warned"),
    [
        ("", True),
        ("-q UI", True),
        ("-q uu -q ii", True),
        ("-q iu", False),
        ("-q u:", False),
        ("--cubic uui", False),
        ("--ignore u", False),
    ],
)
def test_a_context_that_can_change_no_choice_gets_a_warning(flags, is_warned, capsys):
    assert online(f"-d {write(EVENT * 3)} --cb_explore_adf {flags} --quiet") == 0
    assert ("as with -q ui" in capsys.readouterr().err) == is_warned
