import contextlib
import math
import os
import re
import shutil
import sys
import time

import numpy as np
import pytest

from mptrain.errors import RunError
from mptrain.runtime import cache
from mptrain.runtime.files import locked
from mptrain.runtime.pool import ProcessPool
from tests.processes import ROOT, ended, run_python, started
from tests.runtime.conftest import SCALE
from tests.runtime.test_pool import relay

USE = f"""
import logging, numpy
from mptrain.runtime.cache import load_kernel
logging.basicConfig(level=logging.INFO)
values = numpy.ones(3, "f")
load_kernel({SCALE!r})(values=values, offsets=values, count=3, factor=0.0)
print(values.sum())
"""


@pytest.mark.usefixtures("kernels")
def test_a_kernel_takes_named_arguments_of_the_right_types():
    scale = cache.load_kernel(SCALE)
    values = np.arange(4, dtype=np.float32)
    assert scale(values=values, offsets=None, count=3, factor=math.log(2)) == 3
    np.testing.assert_allclose(values, [0, 2, 4, 3], rtol=1e-6)
    with pytest.raises(TypeError, match="factor"):
        scale(values=values, offsets=None, count=3)
    with pytest.raises(TypeError, match="float64, not float32"):
        scale(values=np.zeros(3), offsets=None, count=3, factor=0.0)


def test_eight_first_runs_at_once_compile_once_into_the_users_folder(tmp_path):
    env = {"HOME": tmp_path, "MPTRAIN_CACHE": "", "XDG_CACHE_HOME": ""}
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(started("-c", USE, env=env)) for _ in range(8)]
        done = list(map(ended, runs))
    assert [run.stdout for run in done] == ["6.0\n"] * 8
    assert sum("compiling" in run.stderr for run in done) == 1
    assert len(list(tmp_path.rglob("*.kernel"))) == 1
    assert not list(ROOT.glob("mptrain/**/*.kernel"))


def test_a_second_process_finds_the_kernel(kernels):
    done = run_python("-c", USE, env=kernels)
    assert (done.stdout, done.stderr) == ("6.0\n", "")


def test_the_key_follows_the_cpu_and_every_source_that_a_kernel_can_call(tmp_path, monkeypatch):
    package = shutil.copytree(cache.PACKAGE, tmp_path / "mptrain")
    monkeypatch.setattr(cache, "PACKAGE", package)
    key = cache._key
    keys = [key("online")]
    for source in ("runtime/barrier.py", "online/kernels/learn.py", "online/layout.py"):
        with open(package / source, "a") as file:
            file.write("# Edited.\n")
        keys.append(key("online"))
    monkeypatch.setattr(cache.target, "CPU_FEATURES", "+sse2")
    keys.append(key("online"))
    (tmp_path / "numba").mkdir()
    (tmp_path / "numba/__init__.py").write_text("raise ImportError")
    monkeypatch.delitem(sys.modules, "numba", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    for version in ("0.98", "0.99"):
        (tmp_path / "numba/_version.py").write_text(version)
        keys.append(key("online"))
    assert len(set(keys)) == 7
    (package / "cli/main.py").write_text("")
    assert key("online") == keys[-1]


def test_a_cache_that_cannot_be_made_names_the_way_out(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MPTRAIN_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(RunError, match="set MPTRAIN_CACHE"):
        cache.load_kernel("tests.other.kernels:other")


@pytest.mark.parametrize("folder", cache.OWN_SOURCES)
def test_the_key_covers_all_that_kernels_import(folder):
    sources = set(cache._sources(folder))
    for source in sources - {cache.PACKAGE / "runtime/compiler.py"}:
        for module, names in re.findall(r"from mptrain(\S*) import (.*)", source.read_text()):
            path = cache.PACKAGE.joinpath(*module.split("."))
            modules = [name.split(" as ")[0] for name in names.split(", ")]
            imported = [path / name for name in modules] if path.is_dir() else [path]
            assert {each.with_suffix(".py") for each in imported} <= sources, source


def test_only_keys_that_are_long_unused_and_unlocked_are_pruned(tmp_path):
    names = {"old": "0" * 16, "started": "1" * 16, "compiling": "3" * 16}
    long_ago = time.time() - cache.MAX_UNUSED_SECONDS - 60
    for state, name in (names | {"notes": "notes"}).items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "lock").touch()
        (tmp_path / name / "a.kernel").touch()
        if state != "started":
            os.utime(tmp_path / name, (long_ago, long_ago))
    with locked(tmp_path / names["compiling"] / "lock"):
        cache._prune(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["1" * 16, "3" * 16, "notes"]


def test_a_run_and_its_new_workers_outlive_their_folder_in_the_cache(kernels, tmp_path):
    (folder,) = (kernels["MPTRAIN_CACHE"] / "kernels").iterdir()
    folder.rename(tmp_path / "away")
    try:
        with ProcessPool(2) as pool:
            relay(pool)
        assert not folder.exists()
    finally:
        (tmp_path / "away").rename(folder)
