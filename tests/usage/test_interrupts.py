"""Ctrl-C while a command starts."""

import signal
import subprocess
import sys

import pytest

from mptrain.cli.main import COMMANDS

# Sends Ctrl-C as the module is first imported.
PROGRAM = """
import signal, sys
from mptrain.cli.main import main

def interrupt(event, arguments):
    if event == "import" and arguments[0] in awaited:
        awaited.clear()
        signal.raise_signal(signal.SIGINT)

awaited = {sys.argv[1]}
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_ctrl_c_inside_the_import_of_an_extension_ends_the_command(name):
    """The extensions of NumPy and msgspec import `datetime`, and mishandle its failure."""
    arguments = [sys.executable, "-c", PROGRAM, "datetime", name, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (128 + signal.SIGINT, "", "")
