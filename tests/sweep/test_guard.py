"""A sweep replaces no input and no file of the user's, and keeps their text as text."""

import errno
import fcntl
import json
import os
import pty
import subprocess
import sys

import pytest

import mptrain
from mptrain.cli.main import main
from tests.processes import ROOT
from tests.sweep.support import cells, shared, stamps

TABLE = "size,kind\n" + "".join(f"{size},{'ab'[size % 2]}\n" for size in range(40))
CLEAR_SCREEN = "\x1b[2J"


def assert_refused(done, out, before, *words):
    assert done.returncode == 2 and done.stderr.count("\n") == 1, done.stderr
    assert all(word in done.stderr for word in words), done.stderr
    assert stamps(out) == before


@pytest.mark.parametrize("name", ["results.csv", "summary.csv"])
@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize(
    "way", ["shared", "grid", "row", "in config", "config", "jobs", "val", "invalid", "online"]
)
def test_no_table_replaces_an_input(way, link, name, command, out, data, tmp_path):
    out.mkdir()
    contents = {"config": "epochs = 1\n", "jobs": "lr\n0.1\n", "online": "1 |a x\n"}
    (mine := tmp_path / "mine.csv").write_text(contents.get(way, TABLE))
    link(mine, out / name)
    (jobs := tmp_path / "jobs.csv").write_text(f"data\n{data}\n{mine}\n")
    (config := tmp_path / "config.toml").write_text('data = "mine.csv"\ntarget = "kind"\n')
    flag, words = {
        "shared": ("--data", f"--grid lr=1 -- train --data {mine} --target kind"),
        "grid": ("--data", f"--grid data={data},{mine} -- train"),
        "row": ("--data", f"--jobs {jobs} -- train"),
        "in config": ("--data", f"--grid lr=1 -- train {config}"),
        "config": ("the config", f"--grid lr=1 -- train {mine} --data {data}"),
        "jobs": ("--jobs", f"--jobs {mine} -- train --data {data}"),
        "val": ("--val", f"--grid lr=1 -- train --data {data} --val {mine}"),
        "invalid": ("--data", f"--grid lr=-1 -- train --data {mine}"),
        "online": ("--data", f"--grid l=1 -- online {mine}"),
    }[way]
    before = stamps(out)
    done = command("sweep", "--out", out, *words.split())
    assert_refused(done, out, before, "--out would write", name, f"the file of {flag}")


@pytest.mark.parametrize(
    ("key", "file"), [("backbone", "model.safetensors"), ("init_from", "best.safetensors")]
)
def test_no_table_replaces_the_weights_in_a_folder(key, file, out, data, tmp_path):
    out.mkdir()
    (tmp_path / file).write_text("weights")
    (out / "results.csv").symlink_to(tmp_path / file)
    sweep = mptrain.Sweep(out, data=data)
    sweep.add_job(**{key: str(tmp_path)})
    with pytest.raises(mptrain.InputError, match=f"the file of --{key.replace('_', '-')}"):
        sweep.join()


def test_no_job_writes_over_an_input_in_its_folder(sweep, out, data):
    (job,) = json.loads(sweep("--grid", "lr=1", "--dry-run", "--print-json").stdout)["jobs"]
    (out / job["job"]).mkdir(parents=True)
    (out / job["job"] / "log.txt").symlink_to(data)
    before = stamps(out)
    assert_refused(sweep("--grid", "lr=1"), out, before, "--out", "log.txt", "--data")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("results.csv", "student,mark\nanna,1\n"),
        ("results.csv", "job,status,lr,performer,engine,reason,my notes\n"),
        ("summary.csv", "region,count,failed,share\n"),
    ],
)
def test_the_users_own_table_stays(name, content, sweep, command, out, data):
    out.mkdir()
    (out / name).write_text(content)
    before = stamps(out)
    assert_refused(sweep("--grid", "lr=1"), out, before, name, "mptrain did not write")
    done = command("collect", ROOT / "tests/stored/sweep-1/grid", "--out", out)
    assert_refused(done, out, before, name, "mptrain did not write")
    with pytest.raises(mptrain.InputError, match="mptrain did not write"):
        mptrain.Sweep(out, **shared(data)).join()
    assert stamps(out) == before


def test_the_shell_sweep_keeps_the_users_own_lines(out):
    out.mkdir()
    (out / "results.jsonl").write_text('{"mine": 1}\n')
    done = subprocess.run([ROOT / "tools/sweep.sh", out, "--data", "x"], capture_output=True)
    assert done.returncode == 2 and (out / "results.jsonl").read_text() == '{"mine": 1}\n'


def test_its_own_tables_are_replaced_and_other_files_stay(sweep, command, out):
    out.mkdir()
    (out / ".notes.csv.old.tmp").write_text("mine")
    for seeds in ("0,1", "0,1,2"):  # Invalid jobs get rows without any training.
        assert sweep("--grid", f"seed={seeds}", "--grid", "lr=-1").returncode == 1
    assert command("collect", out, "--out", out).returncode == 0
    assert cells(out, "seed") == ["0", "1", "2"] and (out / "summary.csv").exists()
    assert (out / ".notes.csv.old.tmp").read_text() == "mine"


def test_a_disk_without_locks_is_named(sweep, out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", refuse)
    done = sweep("--grid", "lr=1")
    assert done.returncode == 1 and f"cannot lock {out}/.lock" in done.stderr


def test_no_escape_reaches_the_terminal(command, text, tmp_path, monkeypatch):
    out = tmp_path / f"out{CLEAR_SCREEN}"
    odd = text.rename(text.with_name(f"a{CLEAR_SCREEN}b"))
    own = ("--out", out, "--grid", f"data={odd},{odd}.missing", "--workers", 1)
    runs = [command("sweep", *own, *more, "--", "online") for more in ([], ["--dry-run"])]
    runs.append(command("collect", out, "--out", out))
    for done in runs:
        assert "\x1b" not in done.stdout + done.stderr and r"a\x1b[2Jb" in done.stdout
    assert cells(out, "data")[0] == str(odd)
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "w") as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        assert main(["collect", str(out)]) == 0
        monkeypatch.undo()
        printed = b""
        while printed.count(b"\n") < 3:
            printed += shown.read(4096)
    assert b"\x1b" not in printed and rb"a\x1b[2Jb" in printed


def test_a_carriage_return_stays_in_its_cell(out, data):
    sweep = mptrain.Sweep(out, **shared(data))
    sweep.add_job(lr="a\rb")
    sweep.join()
    assert cells(out, "lr") == ["a\rb"]


def test_a_repeated_flag_of_online_keeps_its_first_value(command, text):
    def job(*flags):
        own = ("--grid", "passes=1", "--dry-run", "--print-json")
        return json.loads(command("sweep", *own, "--", "online", text, *flags).stdout)

    assert job("-l", 0.1, "-l", 2) == job("-l", 0.1) != job("-l", 2)
