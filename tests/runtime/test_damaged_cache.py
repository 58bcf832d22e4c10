"""A kernel's file that is damaged or foreign is never run: it is rebuilt, and no bit changes."""

import functools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from mptrain.cli.main import main
from mptrain.errors import RunError
from mptrain.runtime import cache
from mptrain.runtime.kernel_file import read_kernel, write_kernel
from tests.online.support import examples
from tests.training.runs import blobs

COMMANDS = {
    "train": "train --data data.npz --epochs 1 --workers 2 --out run --overwrite --quiet",
    "online": "online data.vw --passes 2 --workers 2 -f run/last.safetensors --quiet",
}
# Kernels that the workers of those commands run, and that compile quickly.
VICTIMS = {
    "train": ["mptrain.kernels.interpreter:run", "mptrain.kernels.losses:cross_entropy"],
    "online": ["mptrain.online.kernels.parse:verify"],
}


def flip(path, share):
    content = bytearray(path.read_bytes())
    content[int(share * (len(content) - 1))] ^= 4
    path.write_bytes(content)


def from_another_kernel(path):
    shutil.copy(next(other for other in path.parent.glob("*.kernel") if other != path), path)


def from_another_cpu(path):
    """Valid where it comes from, under the key of that CPU."""
    (elsewhere := path.parent.with_name("0" * 16)).mkdir()
    write_kernel(elsewhere / path.name, read_kernel(path))
    (elsewhere / path.name).rename(path)


def as_a_link(path):
    Path("precious").write_text("mine")
    path.unlink()
    path.symlink_to(Path("precious").absolute())


def as_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGES = {
    "emptied": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "checksum flipped": lambda path: flip(path, 0),
    "code flipped": lambda path: flip(path, 0.3),
    "end flipped": lambda path: flip(path, 1),
    "another kernel": from_another_kernel,
    "another cpu": from_another_cpu,
    "another user": lambda path: os.chown(path, 54321, -1),
    "writable by all": lambda path: path.chmod(0o666),
    "link": as_a_link,
    "pipe": as_a_pipe,
}


def bits(command):
    assert main(COMMANDS[command].split()) == 0
    return {name: array.tobytes() for name, array in load_file("run/last.safetensors").items()}


@pytest.fixture(params=COMMANDS)
def command(request):
    return request.param


@pytest.fixture
def expected(command, tmp_path, monkeypatch):
    """The command's bits. After it, this process starts anew, on a copy of the cache."""
    monkeypatch.chdir(tmp_path)
    os.mkdir("run")
    np.savez("data.npz", **blobs(64, 1))
    Path("data.vw").write_text(examples(count=100))
    found = bits(command)
    folder = cache._path(VICTIMS[command][0]).parent
    copy = tmp_path / "cache" / "kernels" / folder.name
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".*"))
    monkeypatch.setenv("MPTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_key_folder", functools.cache(cache._key_folder.__wrapped__))
    monkeypatch.setattr(cache, "_loaded", {})
    return found


@pytest.mark.slow
def test_each_damage_is_noticed(command, expected, monkeypatch):
    """The compiler is stood in for by the file's earlier content, as it takes seconds."""
    name = VICTIMS[command][0]
    path = cache._path(name)
    content = read_kernel(path)
    compiled = []

    def compile_again(names):
        compiled.extend(names)
        write_kernel(path, content)

    monkeypatch.setattr(cache, "_compile", compile_again)
    for kind, damage in DAMAGES.items():
        if kind == "another user" and os.geteuid():  # Only root can give a file away.
            continue
        cache._loaded.clear()
        compiled.clear()
        damage(path)
        assert bits(command) == expected and compiled == [name], kind
    assert Path("precious").read_text() == "mine"


def test_the_compiler_rebuilds_a_damaged_file(command, expected):
    paths = [cache._path(name) for name in VICTIMS[command]]
    for path, kind in zip(paths, ("code flipped", "halved"), strict=False):
        DAMAGES[kind](path)
    assert bits(command) == expected and all(map(read_kernel, paths))


@pytest.mark.parametrize("command", ["online"])
def test_a_disk_that_cannot_keep_a_file_private_is_named(command, expected, monkeypatch):
    (name,) = VICTIMS[command]
    cache._path(name).chmod(0o777)
    monkeypatch.setattr(cache, "_compile", lambda names: None)
    with pytest.raises(RunError, match=r"other users can change .* set MPTRAIN_CACHE"):
        cache.load_kernel(name)
