"""Ctrl-C while a command starts."""

import signal

import pytest

from mptrain.cli.main import COMMANDS
from tests.processes import started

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


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_ctrl_c_inside_the_import_of_an_extension_ends_the_command(name):
    """The extensions of NumPy and msgspec import `datetime`, and mishandle its failure."""
    with started("-c", PROGRAM, "datetime", name, "--help") as process:
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout, stderr) == (128 + signal.SIGINT, "", "")
