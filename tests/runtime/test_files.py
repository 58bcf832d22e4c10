import os
import signal

import pytest

from mptrain.errors import InputError, RunError
from mptrain.runtime.files import locked, write_whole
from tests.processes import calling, started


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(RunError, match="model: No space"), write_whole(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("model", b"old")]


def test_a_write_goes_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "model")
    with write_whole(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "model").read_bytes() == b"new"


def stop_half_way(folder):
    from pathlib import Path

    with locked(Path(folder, "lock")), write_whole(Path(folder, "model")) as file:
        file.write(b"half")
        file.flush()
        print(flush=True)
        signal.pause()


def test_a_process_killed_while_it_writes_keeps_the_old_file_and_frees_its_lock(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    with started(*calling(stop_half_way, str(tmp_path))) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="busy"), locked(tmp_path / "lock", "busy"):
            pass
        os.kill(writer.pid, signal.SIGKILL)
        with locked(tmp_path / "lock", "busy"):  # At once: the writer may not have gone yet.
            assert (tmp_path / "model").read_bytes() == b"old"
