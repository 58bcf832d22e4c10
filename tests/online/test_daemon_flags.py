"""The flags that start a daemon, and those that it refuses."""

import os
from pathlib import Path

import pytest

from mptrain.cli.main import main
from mptrain.online.daemon.flags import DaemonOptions, split_daemon_flags
from tests.online.support import examples, online, write


@pytest.mark.parametrize("flags", ["--daemon", "--port=26542", "--daemon --port 26542 --daemon"])
def test_defaults(flags):
    daemon, rest = split_daemon_flags(["-l", "-1e3", "-q", "ab", "cd", *flags.split(), "-p", "x"])
    assert daemon == DaemonOptions(host="127.0.0.1", port=26542, foreground=False)
    assert rest == ["-l", "-1e3", "-q", "ab", "cd", "-p", "x"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("data.txt --passes 2 -c", "--daemon cannot be used with --data, --cache, --passes"),
        ("-p out -r raw -a", "with --predictions, --raw_predictions, --audit"),
        ("--hogwild --mpi --invert_hash names", "with --invert_hash, --hogwild, --mpi"),
        ("--active --simulation --print-json", "with --print-json, --simulation"),
        ("-t -i model -f model", "nothing to save, so it cannot be used with -f"),
        ("-t -i model --vw_model out", "nothing to save, so it cannot be used with --vw_model"),
        ("-i model --pid_file model", "which is the file of -i"),
        ("--port_file same --pid_file same", "which is the file of --port_file"),
        ("--port 1", "--port is repeated"),
        ("--max_connections 0", "--max_connections must be from 1"),
        ("--save_interval nan", "--save_interval must be from 0"),
        ("--num_children many", "--num_children: invalid int value"),
        ("--host ''", "--host is empty"),
        ("--host a..b", "neither an address nor a known name"),
        ("--sendto there", "does not have --sendto"),
        ("-i missing", "cannot read the model missing"),
        ("-f no/folder", "there is no folder"),
    ],
)
def test_refusals(flags, cause, capsys):
    assert online(f"--port 0 --foreground --num_children 1 {flags}") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not os.listdir()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--port_file port", "--port_file needs --daemon"),
        ("--foreground", "--foreground needs --daemon"),
        ("--port 65536", "--port must be from 0 to 65,535"),
        ("--port 0 --port_file -", "a daemon that detaches has no stdout"),
    ],
)
def test_refusals_of_how_to_start(flags, cause, capsys):
    assert online(f"--no_stdin {flags}") == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "words", ["--grid l=1,2 -- online -d data --port 0", "--grid port=0 -- online -d data"]
)
def test_a_sweep_cannot_start_one(words, capsys):
    write(examples())
    assert main(["sweep", "--out", "out", *words.split()]) == 2
    assert "port" in capsys.readouterr().err
    assert not Path("out").exists()
