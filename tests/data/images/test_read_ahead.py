"""Images come out the same whether one thread, several threads or several processes read them."""

import functools
import os

import numpy as np
import psutil
import pytest
from PIL import Image

from mptrain.data.images import read_ahead
from mptrain.data.images.decode import ImageReader
from mptrain.data.images.image_files import BadImage
from mptrain.errors import RunError
from mptrain.runtime.process_map import in_processes

READ = functools.partial(ImageReader.read, channels=3, size=(6, 5))


@pytest.fixture
def paths(tmp_path):
    """Images of bytes, then deep ones, of which one has little contrast, and a damaged file."""
    random = np.random.default_rng(0)
    paths = [str(tmp_path / f"{number}.png") for number in range(40)]
    for number, path in enumerate(paths):
        values = random.integers(4000 if number > 20 else 256, size=(9, 8))
        values = values % 3 + 2000 if number == 38 else values
        Image.fromarray(values.astype(np.uint16 if number > 20 else np.uint8)).save(path)
    (tmp_path / "7.png").write_bytes(b"not an image")
    return paths


def outcome(paths, values):
    reader = ImageReader(paths, {})
    reader.turns = {paths[3]: 3}
    images = []
    for result in read_ahead.read_ahead(READ, reader, paths, values):
        try:
            images.append(result().tobytes())
        except BadImage as error:
            images.append(str(error))
    return images, reader.ranges, reader.notices()


def test_threads_and_processes_read_as_one_thread_does(paths, monkeypatch):
    monkeypatch.setattr(read_ahead, "usable_cores", lambda: 2)
    alone = outcome(paths, values=90)
    assert "cannot read" in alone[0][7] and "little contrast" in alone[2][-1]
    assert outcome(paths, read_ahead.MIN_THREADED_VALUES) == alone
    monkeypatch.setattr(read_ahead, "PROCESS_IMAGES", 20)
    monkeypatch.setattr(read_ahead, "JOB_IMAGES", 3)
    assert outcome(paths, values=90) == alone


def test_processes_end_with_their_results_and_a_death_is_named():
    results = in_processes([os.getpid] * 5, 2)
    pids = [next(results), next(results)]
    assert len({*pids, os.getpid()}) == 3
    results.close()
    assert not any(map(psutil.pid_exists, pids))
    with pytest.raises(RunError, match="exited with status 3"):
        list(in_processes([functools.partial(os._exit, 3)], 1))
