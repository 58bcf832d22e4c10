"""A sweep sees any change of its data, and passes on its jobs' warnings."""

import pytest

from mptrain.sweep.jobs import digests, job
from mptrain.sweep.jobs.job import JobFactory


@pytest.mark.parametrize("source", ["a.bmp", ".", "*.bmp"])
def test_any_changed_byte_changes_the_digest(source, tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "PIECE_BYTES", 4)
    monkeypatch.setattr(digests, "PIECES", 2)
    found = set()
    for place in range(30):
        (tmp_path / "a.bmp").write_bytes(bytes(number == place for number in range(30)))
        found.add(digests.digest(str(tmp_path / source)))
    assert len(found) == 30


def test_a_job_that_is_named_by_a_sampled_digest_keeps_its_name(data, out, monkeypatch):
    monkeypatch.setattr(digests, "PIECE_BYTES", 1024)
    monkeypatch.setattr(digests, "PIECES", 2)
    with monkeypatch.context() as patch:
        patch.setattr(job, "digest", lambda path, _: digests.digest(path, sampled=True))
        stored = JobFactory("train", {"data": data}).base.name
    assert JobFactory("train", {"data": data}, out).base.name != stored
    (out / stored).mkdir(parents=True)
    assert JobFactory("train", {"data": data}, out).base.name == stored


def test_a_quiet_sweep_shows_each_warning_of_its_jobs_once(sweep):
    done = sweep(
        "--grid", "lr=0.1,0.2", "--quiet", "--performers", 1, "--workers", 1, net="dense:3:device=1"
    )
    assert done.returncode == 0 and done.stderr.count("\n") == 1 and "device" in done.stderr
