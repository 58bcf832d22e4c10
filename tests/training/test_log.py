"""What a run says on a terminal, and what happens when the terminal goes."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import struct
import termios
import threading

import pytest

from mptrain.cli.common import stop_signals
from mptrain.runs.block_log import describe_block
from mptrain.runs.progress import Block
from tests.processes import PATIENCE_SECONDS, started, wait_until
from tests.training.runs import flags

# The command, with its stdout as the terminal that controls it.
ON_TERMINAL = """
import fcntl, signal, sys, termios
from mptrain.cli.main import main
signal.signal(signal.SIGHUP, signal.SIG_DFL)
fcntl.ioctl(1, termios.TIOCSCTTY, 0)
sys.exit(main())
"""


def test_the_log_counts_in_the_unit_of_the_length(command, base, files, out):
    log = command("train", **base, val=files["val"], epochs=3, workers=1, out=out).stderr
    assert "\nepoch 2 of 3 | train error" in log and max(map(len, log.splitlines())) < 80
    settings = {"blocks": 2, "block_size": 96, "workers": 1, "overwrite": True}
    log = command("train", **base, **settings, out=out).stderr
    assert "\nblock 1 of 2 | train error" in log and "  epoch 0.32 | best" in log


def test_the_longest_block_fits_80_columns():
    names = ("train_error", "train_loss", "val_error", "val_loss", "best_error", "best_loss")
    block = Block(
        block=10**6,
        samples=10**12,
        epoch=123456.789,
        **dict.fromkeys(names, 1.234e30),
        seconds=1e5,
        saved=True,
        best=True,
        action="backed off, momentum 0.99, undone, switched to rprop",
    )
    text = describe_block(block, 10**6, None, reports_rmse=True)
    assert text.startswith("epoch 123,456.79 of 1,000,000 | train RMSE 1.234e+30")
    assert max(map(len, text.splitlines())) < 80


@pytest.mark.parametrize(("before", "count"), [(signal.SIG_IGN, 0), (signal.SIG_DFL, 1)])
def test_a_hang_up_counts_once_and_not_under_nohup(before, count):
    original = signal.signal(signal.SIGHUP, before)
    try:
        with stop_signals(lambda: None) as caught:
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGHUP)
        assert len(caught) == count and signal.getsignal(signal.SIGHUP) == before
    finally:
        signal.signal(signal.SIGHUP, original)


def test_a_closed_terminal_saves_the_run(base, out):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 60, 0, 0))
    shown = []

    def watch():
        with contextlib.suppress(OSError):
            while b"new best" not in b"".join(shown):
                shown.append(os.read(screen, 4096))

    words = flags(**base, blocks=1, block_size=10**10, workers=1, out=out)
    streams = {"stdout": terminal, "stderr": terminal}
    with started("-c", ON_TERMINAL, "train", *words, **streams) as process:
        os.close(terminal)
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        watcher.join(PATIENCE_SECONDS)
        wait_until((out / "last.safetensors").exists)
        os.close(screen)
        assert process.wait(PATIENCE_SECONDS) == 128 + signal.SIGHUP
    assert json.loads((out / "result.json").read_text())["stopped"] == "signal"
    lines = b"".join(shown).decode().splitlines()
    assert max(len(line) for line in lines if " loss " in line) < 60
