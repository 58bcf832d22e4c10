"""A bad day: each fault is survived, or ends the run with one line and loses nothing."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from mptrain.errors import RunError
from mptrain.runtime.files import cache_folder
from tests.processes import (
    ROOT,
    calling,
    ended,
    leaving_nothing,
    linux_only,
    run_python,
    started,
    tmpfs,
    wait_until,
    workers_of,
)
from tests.training.runs import assert_same_run, bits, contents, flags, rows, run, under_way

pytestmark = linux_only
TRAIN = ("-m", "mptrain", "train")


@pytest.fixture
def endless(base):
    """A run whose first block never ends."""
    return base | {"block_size": 2**40, "epochs": "inf"}


@contextlib.contextmanager
def mid_block(settings, out):
    with started(*TRAIN, *flags(**settings, workers=2, print_json=True, out=out)) as process:
        wait_until(lambda: under_way(process, out))
        yield process


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kill", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM)],
)
def test_a_signal_saves_in_the_middle_of_a_block(kill, number, endless, out, tmp_path):
    with mid_block(endless, out) as process, leaving_nothing(process.pid):
        kill(process.pid, number)
        done = ended(process)
    assert done.returncode == 128 + number, done.stderr
    assert "Traceback" not in done.stderr and "--resume continues" in done.stderr
    result = json.loads(done.stdout)
    assert (result["stopped"], result["blocks"]) == ("signal", 0)
    assert result["samples"] and result["samples_per_second"]
    length = {"epochs": result["samples"] // 300 + 2}
    run(**length, resume=True, out=out)
    run(**endless | length, out=tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")


def test_a_killed_worker_ends_the_run_with_its_name(endless, out):
    with mid_block(endless, out) as process, leaving_nothing(process.pid):
        victim = workers_of(process.pid)[1]
        victim.kill()
        done = ended(process)
    assert (done.returncode, done.stdout) == (1, "") and "Traceback" not in done.stderr
    assert done.stderr.endswith(f"(process {victim.pid}) was killed by SIGKILL\n")
    assert run(epochs=1, resume=True, out=out)["stopped"] == "length"


@pytest.mark.slow
def test_a_folder_in_use_is_refused_until_its_run_is_killed(endless, command, out):
    with mid_block(endless, out) as process, leaving_nothing(process.pid):
        before = contents(out)
        for wish in ("--resume", "--overwrite"):
            done = command("train", wish, **endless, workers=1, quiet=True, out=out)
            assert done.returncode == 2
            assert done.stderr == f"mptrain: {out} is in use by another run\n"
        assert contents(out) == before
        process.kill()
    assert run(epochs=1, resume=True, out=out)["stopped"] == "length"


def fill_the_disk(data, disk, whole):
    """With a page more room each time, so that every kind of write gets to fail."""
    settings = {"data": data, "task": "autoencode", "net": "dense:16 dense:192", "epochs": 3}
    run(**settings, out=whole)
    out = Path(disk, "run")
    ballast = Path(disk, "ballast")
    failed = set()
    run({"on_block": lambda block: "paused" if block.block else None}, **settings, out=out)
    with open(ballast, "wb", 0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(4096))
    while True:
        try:
            run(resume=True, out=out)
            break
        except RunError as error:
            assert str(error).endswith(": No space left on device")
            failed.add(str(error).split(":")[0].rpartition("/")[2])
        assert bits(out) and bits(out, "best") and not list(out.glob("*.tmp"))
        os.truncate(ballast, ballast.stat().st_size - 4096)
    assert failed >= {"preview.png", "best.safetensors", "last.safetensors"}, failed
    assert_same_run(out, Path(whole))


def test_a_full_disk_loses_nothing(files, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    call = calling(fill_the_disk, str(files["data"]), str(disk), str(tmp_path / "whole"))
    done = run_python(*call, mounts=[tmpfs(disk, "size=1m")])
    assert done.returncode == 0, done.stderr


@pytest.fixture
def sparse(tmp_path):
    """Makes a raw file of 32×32×3 images, all black but the first few, and a run's settings."""

    def sparse(size):
        path = tmp_path / "images.raw"
        path.write_bytes(np.random.default_rng(0).bytes(3072 * 100))
        os.truncate(path, size - size % 3072)
        return {"data": path, "shape": "32x32x3", "net": "dense:1 dense:3072"}

    yield sparse
    (tmp_path / "images.raw").unlink()


@pytest.mark.slow
def test_in_64_mb_of_shared_memory_data_is_streamed_or_the_need_is_named(sparse, out, tmp_path):
    settings = sparse(10**8) | {"epochs": 0.5}
    docker = [tmpfs("/dev/shm", "size=64m")]
    done = run_python(*TRAIN, *flags(**settings, workers=2, out=out), mounts=docker)
    assert done.returncode == 0 and "streamed" in done.stderr, done.stderr
    run(**settings, out=tmp_path / "roomy")
    assert_same_run(out, tmp_path / "roomy")
    before = contents(out)
    huge = settings | {"net": "dense:4096 dense:3072"}
    done = run_python(*TRAIN, *flags(**huge, quiet=True, overwrite=True, out=out), mounts=docker)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "--shm-size" in done.stderr
    assert contents(out) == before


@pytest.mark.slow
def test_a_raw_file_of_40_gb_trains_in_under_1_gb(sparse, out):
    words = flags(**sparse(40 * 10**9), blocks=1, workers=2, quiet=True, out=out)
    peak = 0
    with started(*TRAIN, *words) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [psutil.Process(process.pid), *workers_of(process.pid)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.05)
        assert process.returncode == 0, ended(process).stderr
    assert rows(out)[1]["samples"] > 80_000 and 10**8 < peak < 10**9


def test_a_streamed_file_that_shrinks_ends_the_run_with_one_line(sparse, out):
    settings = sparse(3072 * 200)
    hooks = {"on_block": lambda block: os.truncate(settings["data"], 3072)}
    with pytest.raises(RunError, match="became shorter"):
        run(hooks, **settings, stream=True, out=out)
    assert bits(out)


def test_a_read_only_home_works_with_a_warm_cache_or_names_the_way_out(base, out, tmp_path):
    run(**base, epochs=1, out=out)
    before = contents(out)
    words = flags(**base, epochs=1, quiet=True, overwrite=True, out=out)
    (home := tmp_path / "home").mkdir()
    env = {"HOME": home, "MPTRAIN_CACHE": "", "XDG_CACHE_HOME": ""}
    done = run_python(*TRAIN, *words, env=env, mounts=[tmpfs(home, "ro")])
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "MPTRAIN_CACHE" in done.stderr
    assert contents(out) == before
    warm = [tmpfs(home, "ro"), ("--bind", "-o", "ro", cache_folder(), home)]
    done = run_python(*TRAIN, *words, env=env | {"MPTRAIN_CACHE": home}, mounts=warm)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_closed_pipes_do_not_stop_a_run(base, out):
    reader, writer = os.pipe()
    os.close(reader)
    words = flags(**base, epochs=2, workers=1, out=out)
    assert run_python(*TRAIN, *words, stdout=writer, stderr=writer).returncode == 141
    assert json.loads((out / "result.json").read_text())["blocks"] == 2
    done = run_python(*TRAIN, *words, "--resume", "--quiet", stdout=writer)
    assert (done.returncode, done.stderr) == (141, "")
    assert run_python(*TRAIN, *words, "--resume", stderr=writer).returncode == 0
    assert run_python(*TRAIN, "--wrong", stderr=writer).returncode == 2
    os.close(writer)


def test_a_run_needs_no_standard_streams(base, out):
    words = flags(**base, epochs=1, workers=2, out=out)
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", sys.executable]
    assert subprocess.run([*closing, *TRAIN, *words], cwd=ROOT).returncode == 0
    assert len(rows(out)) == 2


def test_a_full_disk_under_stdout_is_one_line():
    with open("/dev/full", "w") as full:
        done = run_python("-m", "mptrain", "--version", stdout=full)
    assert (done.returncode, done.stderr) == (
        1,
        "mptrain: cannot write to standard output: No space left on device\n",
    )


@pytest.mark.slow
def test_eight_first_runs_at_once_on_an_empty_cache(files, tmp_path):
    settings = {"data": files["data"], "net": "dense:3", "optimizer": "sgd", "epochs": 1}
    env = {"MPTRAIN_CACHE": tmp_path / "cache"}
    folders = [tmp_path / str(n) for n in range(8)]
    with contextlib.ExitStack() as stack:
        words = [flags(**settings, workers=1, out=folder) for folder in folders]
        runs = [stack.enter_context(started(*TRAIN, *each, env=env)) for each in words]
        done = list(map(ended, runs))
    assert [each.returncode for each in done] == [0] * 8, [each.stderr for each in done]
    assert any("compiling" in each.stderr for each in done)
    for folder in folders[1:]:
        assert_same_run(folder, folders[0])


def test_a_signal_during_an_import_keeps_its_exit_status(files, out, tmp_path):
    """Imports that make dataclasses and named tuples spend their time in `exec`."""
    (tmp_path / "slow_start.py").write_text(
        "import signal, sys\n"
        "from mptrain.cli import main, train\n"
        "train.run_training = lambda *_, **__: exec('signal.raise_signal(signal.SIGTERM)')\n"
        "sys.exit(main.main())\n"
    )
    command = [sys.executable, "-m", "slow_start", "train", "--data", files["data"], "--out", out]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert done.returncode == 128 + signal.SIGTERM
