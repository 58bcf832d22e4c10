import errno
import fcntl
import os
import signal

import pytest

from mptrain.errors import InputError, RunError
from mptrain.runtime.files import locked, remove_stale_drafts, write_whole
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


def test_only_the_drafts_of_dead_writers_are_removed(tmp_path):
    with started(*calling(stop_half_way, str(tmp_path))) as writer:
        writer.stdout.readline()
        remove_stale_drafts(tmp_path / "model")
        assert (tmp_path / f".model.{writer.pid}.tmp").exists()
    kept = [f".model2.{writer.pid}.tmp", ".model.999999999.tmp", ".model.mine.tmp", "lock"]
    for name in kept:
        (tmp_path / name).touch()
    with locked(tmp_path / ".model.999999999.tmp"):  # As a writer on another machine holds it.
        remove_stale_drafts(tmp_path / "model")
    assert sorted(os.listdir(tmp_path)) == sorted(kept)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named_and_still_takes_files(number, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(RunError, match=rf"lock {tmp_path}/lock .*flock"), locked(tmp_path / "lock"):
        pass
    with write_whole(tmp_path / "model") as file:
        file.write(b"new")
    assert (tmp_path / "model").read_bytes() == b"new"


def test_a_draft_can_be_opened_again_by_its_name(tmp_path):
    (tmp_path / "old").touch()
    with write_whole(tmp_path / "old") as file:
        assert os.path.samestat(os.stat(file.name), os.fstat(file.fileno()))
        assert str(file.name).endswith(".tmp")
