"""NumPy's files: .npy with the samples, or .npz with arrays by name."""

from pathlib import Path

from mptrain.data.arrays.numpy_files import read_npy, read_npz
from mptrain.data.dataset import RawData
from mptrain.data.paths import Source, file_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.reader import Match, Reader


class NumpyFiles(Reader):
    def matches(self, source: Source, read_options: ReadOptions) -> Match:
        file = file_of(source)
        return Match.CERTAIN if file and file.suffix.lower() in (".npy", ".npz") else Match.NO

    def read(self, source: Source, read_options: ReadOptions) -> RawData:
        path = Path(source)
        if path.suffix.lower() == ".npz":
            return RawData(read_npz(path, read_options.wanted))
        return RawData({"x": read_npy(path)})


READER = NumpyFiles()
