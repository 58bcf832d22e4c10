"""Whole runs: flags, limits, caches, growing buffers, delay and hogwild."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from mptrain.online.flags import FLAGS
from mptrain.online.job import run_online
from mptrain.online.options import parse_options
from mptrain.runtime.segment import NoSharedMemory, Segment
from tests.online.support import assert_close, examples, online, ours, vw, write
from tests.processes import ROOT


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--top 3 --lda=4 -x --skips 1", "does not have --top, --lda, -x, --skips (use --ngram)"),
        ("--loss_func logistic", "does not have --loss_func (did you mean --loss_function?)"),
        ("-b 40", "-b must be from 1 to 31, not 40"),
        ("-b 4 --oaa 17", "--oaa must be from 1 to 16"),
        ("-l nan", "-l must be a finite number"),
        ("-q abc", "takes 2 one-byte namespace indices"),
        ("--interactions " + "a" * 17, "2 to 16 terms"),
        ("--ngram 256", "up to 255"),
        ("--loss_function cubic", "must be one of squared"),
        ("--probabilities", "needs --oaa"),
        ("--indexing 0", "needs --oaa"),
        ("--oaa 3 --indexing 2", "--indexing must be from 0 to 1"),
        ("--hogwild --l1 0.1", "--hogwild cannot be used with --l1"),
        ("--workers 0", "--workers must be from 1"),
        ("--print-json -p -", "needs stdout to itself"),
        ("other", "one data file at a time"),
        ("-d missing", "cannot read missing"),
        ("-d .", "cannot read ."),
        ("-i missing", "cannot read the model missing"),
        ("-p data", "-p would write data, which is the file of --data"),
        ("-f out -p out", "-f would write out, which is the file of -p"),
        ("-f -", "take a file, not stdout"),
        ("--no_stdin -d - --cache_file data", "--cache_file would replace data"),
        ("-f no/model", "there is no folder"),
        ("--interactions aaaaaaaa", "data, line 1: the example has 314,457,536 features"),
        ("--oaa 3", "data, line 2: the class is not a whole number"),
    ],
)
def test_bad_flags_get_one_line(flags, cause, capsys):
    text = f"1 |a {' '.join(map(str, range(40)))}\n1.5 |a x\n"
    write(text)
    assert online(f"--quiet {flags}" if "-d " in flags else f"--quiet -d data {flags}") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert os.listdir() == ["data"] and Path("data").read_text() == text


def test_spellings_of_a_flag_agree():
    expected = parse_options(["--data", "f", "--quadratic", "a ", "--min_prediction=-1000"])
    assert parse_options(["f", "-qa\\x20", "--save_resume", "--min_prediction", "-1e3"]) == expected


def test_a_table_beyond_memory_is_refused(monkeypatch, capsys):
    monkeypatch.setattr("mptrain.runtime.segment.usable_memory", lambda: 2**30)
    assert online(f"-d {write('|')} -b 31 --workers 2") == 2
    assert "the table of -b 31 needs 34,359,738," in capsys.readouterr().err


def test_too_little_shared_memory_leaves_one_worker(monkeypatch, pools, caplog):
    def refuse(size):
        raise NoSharedMemory("enlarge /dev/shm")

    flags = f"-d {write(examples())}"
    expected = ours(flags)
    monkeypatch.setattr(Segment, "create", refuse)
    assert ours(flags, pools[1]) == expected
    assert "using one worker: enlarge /dev/shm" in caplog.text


def test_a_line_of_100_megabytes_is_refused(capsys):
    with open("data", "wb") as file:
        file.write(b"1 |a x\n1 |a ")
        file.truncate(100_000_000)
    assert online("-d data --quiet") == 2
    assert "data, line 2: the line is longer than the limit of 8 MiB" in capsys.readouterr().err


def test_long_lines_make_every_buffer_grow(pools):
    wide = "1 |a " + " ".join(f"{n % 9}" for n in range(9)) + " |b" + " x" * 200_000
    tagged = f"-1 {'t' * 1_500_000}|a x"
    data = write(f"{examples()}{wide}\n{examples()}{tagged}\n{wide}\n{examples()}")
    flags = f"-d {data} --passes 2 -c -k --ignore b --quiet"
    found, *others = (ours(flags, pool) for pool in pools)
    assert_close(found, vw(flags))
    assert others == [found, found]
    flags = f"-d {data} -q ab --delay 2"
    assert ours(flags, pools[2]) == ours(flags)


def test_many_batches_keep_their_order(pools):
    data = write(examples().replace("café", "café" * 200) * 20)
    assert os.path.getsize(data) > 2 * 8 * 2**20
    flags = f"-d {data} --loss_function logistic --sgd -l 0.1 --passes 2 -c -k --quiet"
    found = ours(flags, pools[2])
    assert_close(found, vw(flags))
    assert ours(flags) == found


def test_json_is_all_of_stdout(capsys):
    data = write("1 |a x y\n|a x\n")
    assert online(f"-d {data} --print-json --quiet") == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result.pop("seconds") > 0 and not printed.err
    assert result == {"loss": 1, "examples": 2, "features": 5, "passes": 1, "stopped": "length"}


def test_passes_need_no_cache_flag_and_leave_no_file():
    found = ours(f"-d {write(examples())} --passes 3")
    assert sorted(os.listdir()) == ["data", "ours"]
    assert ours("-d data --passes 3 -c") == found


def test_a_cache_is_reused_until_the_text_or_the_hash_changes():
    def rebuilt(flags):
        before = os.stat("data.cache").st_ino
        assert ours(f"-d data -c {flags}") == ours(f"-d data {flags}")
        return os.stat("data.cache").st_ino != before

    vw(f"-d {write(examples())} -c --quiet")
    assert rebuilt("")
    assert not rebuilt("-q ui -b 20 --ngram 2")
    assert rebuilt("-k")
    status = os.stat("data")
    write(examples().replace("red", "tan"))
    os.utime("data", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert rebuilt("")
    assert rebuilt("--hash_seed 1")


def test_a_run_keeps_its_cache_when_another_takes_the_name(monkeypatch):
    def replace_and_lose_the_race(draft, target):
        replace(draft, target)
        if target.name == "data.cache":
            replace("other", target)

    expected = ours(f"-d {write(examples())} --passes 2")
    replace = os.replace
    ours("-d data --hash_seed 1 --cache_file other")
    monkeypatch.setattr(os, "replace", replace_and_lose_the_race)
    assert ours("-d data --passes 2 -c") == expected
    assert not os.path.exists("other")


def test_a_cache_serves_without_its_text():
    expected = ours(f"-d {write(examples())} --cache_file cache")
    os.remove("data")
    assert ours("--cache_file cache --no_stdin") == expected


def test_delay_applies_each_update_later():
    """Plain SGD at a fixed rate, with a weight for each name."""
    draw = np.random.default_rng(0)
    rows = [(draw.normal(), draw.choice(9, 3, replace=False)) for _ in range(300)]
    data = write("".join(f"{y} | {a} {b} {c}\n" for y, (a, b, c) in rows))
    flags = "--sgd -l 0.02 --power_t 0 --noconstant --min_prediction -99 --max_prediction 99"
    for delay in (0, 1, 7):
        weights = np.zeros(9)
        predictions = []
        for number, (_, names) in enumerate(rows):
            predictions.append(weights[names].sum())
            if number >= delay:
                label, names = rows[number - delay]
                weights[names] += 0.02 * 2 * (label - predictions[number - delay])
        found = ours(f"-d {data} {flags} --delay {delay}")
        assert_close(found, "".join(f"{value}\n" for value in predictions))


def test_hogwild_learns_as_well_and_answers_in_order(pools):
    data = write(examples(count=20_000))
    flags = ["-d", data, "--loss_function", "logistic", "-q", "ui", "--passes", "2", "-p"]
    exact = run_online(parse_options([*flags, "exact"]), pools[0])
    wild = run_online(parse_options([*flags, "wild", "--hogwild"]), pools[2])
    assert wild["loss"] == pytest.approx(exact["loss"], rel=0.05)
    assert (wild["examples"], wild["features"]) == (exact["examples"], exact["features"])
    tags = [re.sub(r"(?m)^\S+", "", Path(name).read_text()) for name in ("exact", "wild")]
    assert tags[0] == tags[1]


def test_the_manual_lists_every_flag():
    manual = (ROOT / "docs" / "online.md").read_text()
    table = manual[manual.index("## Flags") : manual.index("## File formats")]
    listed = set(re.findall(r"`(--?[a-zA-Z][\w-]*)", table))
    assert listed == {name for names, *_ in FLAGS for name in names.split()}
