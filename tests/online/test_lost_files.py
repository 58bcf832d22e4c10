"""No run, daemon or data line may cost the user a model or another file."""

import gzip
import os
import stat
from pathlib import Path

import pytest

from mptrain import OnlineLearner
from mptrain.errors import InputError
from mptrain.online.daemon.resuming import resumed
from mptrain.online.options import parse_options
from tests.online.daemons import serving
from tests.online.support import examples, learned, online, ours, refusal, write
from tests.processes import ROOT

SAVERS = ["-f", "--vw_model", "--readable_model", "--invert_hash"]
WRITERS = [*SAVERS, "-p", "-r", "--cache_file"]
DAEMON = "--daemon --port 0 --foreground --quiet"
FOREIGN = [
    b"dear diary\n",
    b"1 |a x\n",
    b"1,2\n3,4\n",
    b"0.5\n0.25\n",
    b"Version 2 of my notes\n",
    b"1\n" * 2**18 + b"and a note about them\n",
    gzip.compress(b"1\n"),
    (ROOT / "tests/stored/model-1/amounts.safetensors").read_bytes(),
]


@pytest.mark.parametrize("flag", WRITERS)
def test_an_unrelated_file_needs_overwrite_and_keeps_its_mode(flag, capsys):
    flags = f"-d {write('1 |a x')} {flag} out -k --quiet"
    for content in FOREIGN:
        write(content, "out")
        assert "give --overwrite" in refusal(flags, capsys)
        assert Path("out").read_bytes() == content
    os.chmod("out", 0o600)
    assert online(f"{flags} --overwrite") == 0
    assert Path("out").read_bytes() != FOREIGN[-1]
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o600
    assert "the file of --data" in refusal(f"-d data {flag} data --overwrite", capsys)


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("real", "-q ui --predict_only_model"),
        ("class", "--oaa 5 --loss_function logistic --probabilities"),
        ("sign", "--active -b 8"),
        ("count", "--loss_function poisson --link poisson --sgd -l 1e9"),
    ],
)
def test_any_earlier_output_is_replaced_but_only_by_its_own_kind(labels, flags, capsys):
    names = {flag: write("", f"out{flag}") for flag in WRITERS}
    outputs = " ".join(f"{flag} {name}" for flag, name in names.items())
    assert online(f"-d {write(examples(labels, 100))} {flags} {outputs}") == 0
    assert online(f"-d {write('1 |a x')} {outputs}") == 0
    assert "--overwrite" in refusal(f"-d data -p {names['-f']}", capsys)
    assert "--overwrite" in refusal(f"-d data -f {names['--vw_model']}", capsys)


@pytest.mark.parametrize("name", ["online-model-1", "online-model-2"])
def test_a_stored_model_is_replaced_even_if_cut_short(name):
    content = (ROOT / "tests/stored" / name / "model.safetensors").read_bytes()
    assert online(f"-d {write('1 |a x')} -f {write(content[:200], 'model')}") == 0


@pytest.mark.parametrize("flag", SAVERS)
@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("", "-d data"),
        ("\n\n", "-d data --passes 3"),
        ("|a x\nsave|\n", "-d data"),
        ("1 0 |a x\n", "-d data"),
        ("1 |a x\n", "-d data -t"),
        ("1 |a x\n" * 3, "-d data --passes 3 --holdout_period 1"),
        ("", "-d data -i other"),
        ("|a x\n", "-d data -i other"),
        ("", "--no_stdin"),
    ],
)
def test_a_run_that_learned_nothing_replaces_no_model(text, flags, flag, capsys):
    ours(f"-d {write('1 |a x')} {flag} good")
    ours(f"-d {write('2 |a y')} -f other")
    before = Path("good").read_bytes()
    write(text)
    assert "nothing was learned" in refusal(f"{flags} {flag} good --quiet", capsys)
    assert Path("good").read_bytes() == before


@pytest.mark.parametrize("flags", ["--no_stdin", "-d /dev/null", "-t -d data"])
def test_a_conversion_replaces_a_model(flags):
    ours(f"-d {write('1 |a x')} -f old")
    ours(f"-d {write('2 |a y')} -f new")
    assert online(f"-i new {flags} -f old") == 0
    assert Path("old").read_bytes() == Path("new").read_bytes()


def test_a_day_without_lines_leaves_a_model_that_is_updated_in_place():
    ours(f"-d {write('1 |a x')} -f model")
    before = Path("model").read_bytes()
    assert online(f"-d {write('')} -i model -f model") == 0
    assert Path("model").read_bytes() == before


@pytest.mark.parametrize("flags", ["", "-f model", "-t -i start", "-c --passes 2 --holdout_off"])
def test_data_names_no_file(flags):
    ours(f"-d {write('1 |a x')} -f start")
    write("mine", "victim")
    write("1 |a x\nsave_victim|\nsave_new|\nsave_victim\n")
    ours(f"-d data {flags}")
    assert Path("victim").read_text() == "mine" and not Path("new").exists()


def test_a_save_line_writes_nothing_under_t():
    ours(f"-d {write('1 |a x')} -f start")
    with pytest.raises(InputError, match="malformed"):
        write("1 |a x\nsave|\n|a x:1z")
        ours("-d data -t -i start -f copy --strict_parse")
    assert not Path("copy").exists()


def test_a_repeated_file_is_refused(capsys):
    assert "-d is repeated" in refusal("-d monday -d tuesday", capsys)


def test_the_learner_saves_by_the_same_rules():
    learner = OnlineLearner()
    learner.learn("1 |a x")
    with pytest.raises(InputError, match="--overwrite"):
        learner.save(write("mine", "notes"))
    learner.save("model")
    learner.save("model")
    with pytest.raises(InputError, match="nothing was learned"):
        OnlineLearner().save("model")
    OnlineLearner("-i model --overwrite").save("notes")
    assert Path("notes").read_bytes() == Path("model").read_bytes()


@pytest.mark.slow
def test_a_daemon_goes_on_from_its_model_and_keeps_other_runs_from_it(capsys):
    write("1 |a x\n3 |a y")
    ours("-d data -q aa -f expected")
    ours(f"-d {write('1 |a x')} -q aa -f model")
    os.chmod("model", 0o600)
    os.symlink("model", "link")
    with serving("-f @model") as daemon:
        assert "still running" in refusal(f"{DAEMON} -f link", capsys)
        assert "still running" in refusal("-d data -f model", capsys)
        client = daemon.connect()
        for line in ("1|a x", "1 3:0.5", "1,2,red", "spam |a x", "1\t|a x"):
            assert client.ask(line).startswith("error: ")
        assert client.ask("42|a y").endswith(" 42\n")
        client.send("3 |a y\r")
        assert daemon.connect().exchange("|a x\r|a y\r").count("\n") == 2
        client.socket.shutdown(1)
        assert client.reply()
        assert daemon.stop() == 0
    assert learned("model") == learned("expected")
    assert stat.S_IMODE(os.stat("model").st_mode) == 0o600
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_a_daemon_that_would_discard_a_file_does_not_start(capsys):
    ours(f"-d {write('1 |a x')} -f model --vw_model model.vw")
    ours("-d data -f base")
    assert "give -i model to go on" in refusal(f"{DAEMON} -i base -f model", capsys)
    assert "give -i model.vw to go on" in refusal(f"{DAEMON} --vw_model model.vw", capsys)
    assert "--loss_function" in refusal(f"{DAEMON} -i model.vw --vw_model model.vw", capsys)
    for flag in ("-f", "--pid_file", "--port_file"):
        assert "--overwrite" in refusal(f"{DAEMON} {flag} data", capsys)
    assert Path("data").read_text() == "1 |a x"
    assert resumed(parse_options(["-f", "model", "--overwrite"])).initial_regressor is None
