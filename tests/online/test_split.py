"""`--split-table` on real ranks, against one process with the same `--delay`."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

from mptrain.errors import InputError
from mptrain.online.job import run_online
from mptrain.online.model.storage import open_model, save_model
from mptrain.online.options import parse_options
from mptrain.runtime.ranks import Ranks
from tests.mpi import finish, run_ranks, start_ranks
from tests.online.support import assert_close, examples, halves, ours, vw, write

SPLIT = "--mpi --split-table"
slow = pytest.mark.slow


def start(flags, ranks=2):
    """Ranks start in another folder, so `@` stands for this one."""
    words = f"{SPLIT} {flags}".replace("@", f"{os.getcwd()}/").split()
    return start_ranks(ranks, "-m", "mptrain", "online", *words)


def split(flags, ranks=2):
    job = finish(start(f"{flags} -p @split", ranks))
    assert job.returncode == 0, job.stderr
    return Path("split").read_text(), job


def assert_same_model(found, expected):
    found, expected = load_file(found), load_file(expected)
    assert found["slots"].tolist() == expected["slots"].tolist()
    assert found["pending"].shape == expected["pending"].shape
    np.testing.assert_allclose(found["rows"][:, 0], expected["rows"][:, 0], rtol=1e-4, atol=1e-4)


def load_and_save(source, copy):
    options = parse_options([*SPLIT.split(), "-t", "-i", source])
    with Ranks() as ranks:
        model = open_model(options, False, ranks)
        assert model.table.shape == (2**18, 4) and model.table.any()
        assert ranks.gather(model.held) == [range(2**18), range(2**18, 2**19)]
        with model.collected():
            if ranks.rank == 0:
                save_model(model, copy)


@slow
def test_each_rank_holds_half_and_together_they_save_the_whole(tmp_path):
    ours(f"-d {write(examples())} -b 19 -q ui --delay 3 -f model")
    job = run_ranks(2, load_and_save, str(tmp_path / "model"), str(tmp_path / "copy"))
    assert job.returncode == 0, job.stderr
    assert Path("copy").read_bytes() == Path("model").read_bytes()


@slow
@pytest.mark.parametrize(
    ("labels", "flags", "ranks"),
    [
        ("real", "--delay 20", 2),
        ("real", "--delay 1 -q :: --ngram 2", 2),
        ("sign", "--delay 500 --loss_function logistic --passes 3 -b 8 --workers 2", 3),
        ("real", "--delay 7 --sgd -l 0.02 --l1 1e-4 --l2 1e-3", 2),
        ("real", "--delay 5 --normalized -l 0.05 --power_t 0.3 --initial_t 2 -b 10", 2),
        ("class", "--delay 30 --oaa 5 --loss_function hinge -q ui", 2),
        ("class", "--delay 9 --oaa 5 --loss_function logistic --probabilities", 1),
    ],
)
def test_ranks_follow_one_process(labels, flags, ranks):
    write(examples(labels, 2000))
    found, job = split(f"-d @data {flags} -f @model --print-json", ranks)
    alone = run_online(parse_options(f"-d data {flags} -p alone -f expected".split()))
    assert_close(found, Path("alone").read_text())
    assert_same_model("model", "expected")
    result = json.loads(job.stdout)
    assert result["examples"] == alone["examples"]
    assert result["loss"] == pytest.approx(alone["loss"], abs=1e-4)
    assert job.stderr.count("finished run") == 1 >= job.stderr.count("start alike")


@slow
def test_models_of_every_form_pass_between_ranks_and_one_process():
    first, second = halves("real")
    whole = ours(f"-d {write(examples('real'))} --delay 40 -q ui -f whole")
    split(f"-d @{first} --delay 40 -q ui -f @early")
    write(f"{Path(first).read_text()}save|\n{Path(second).read_text()}")
    saving = "--vw_model @binary --readable_model @text"
    assert_close(split(f"-d @data --delay 40 -q ui -c {saving}")[0], whole)
    rest = ours(f"-d {second} -i early")
    assert_close(rest, "".join(whole.splitlines(keepends=True)[-rest.count("\n") :]))
    assert_close(split(f"-d @{second} -i @early -f @late")[0], rest)
    assert_same_model("late", "whole")
    expected = ours(f"-d {second} -i whole -t")
    assert_close(vw(f"-d {second} -i binary -t --quiet"), expected)
    for name in ("binary", "text"):
        assert_close(split(f"-d @{second} -i @{name} -t")[0], expected)


@slow
def test_a_signal_to_one_rank_saves_what_both_have_learned():
    lines = examples("real").replace("\n\n", "\n").splitlines(keepends=True)
    write("".join(lines))
    flags = "--delay 50 --holdout_off"
    job = start(f"-d @data {flags} --passes 10000000 -f @model --print-json")
    while not job.stderr.readline()[:1].isdigit():
        assert job.poll() is None
    family = psutil.Process(job.pid).children(recursive=True)
    ranks = [member for member in family if member.cmdline()[1:3] == ["-m", "mptrain"]]
    ranks[-1].send_signal(signal.SIGTERM)
    result = json.loads(finish(job).stdout.splitlines()[0])
    assert result["stopped"] == "signal"
    write("".join((lines * result["passes"])[: result["examples"]]))
    ours(f"-d data {flags} -f expected")
    assert_same_model("model", "expected")


@slow
def test_a_bad_line_is_reported_once():
    write("1 |a x\n2 |a y\nsport |a z\n")
    job = finish(start("-d @data --delay 5 --oaa 2 -f @model --quiet"))
    (line,) = job.stderr.splitlines()
    assert job.returncode == 2 and "line 3: the class is not a whole number" in line
    assert os.listdir() == ["data"]


@slow
def test_ranks_with_different_data_are_refused():
    for rank in range(2):
        write(f"1 |a {rank}\n", f"part{rank}")
    job = finish(start("-d @part{rank} --delay 5"))
    assert job.returncode == 2 and job.stderr.count("the files differ") == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--split-table", "--split-table needs --mpi"),
        (SPLIT, "--split-table needs --delay"),
        (f"{SPLIT} --coin", "--coin cannot be used with --split-table"),
        ("--mpi --ftrl", "--ftrl cannot be used with --mpi"),
    ],
)
def test_what_cannot_work_is_refused_by_name(flags, cause):
    with pytest.raises(InputError, match=cause):
        open_model(parse_options(flags.split()), False)
