"""The IDX files of MNIST and its relatives, with the file of labels that lies beside one."""

from collections.abc import Iterable
from pathlib import Path

from mptrain.data.arrays.idx import is_idx, labels_beside, read_idx
from mptrain.data.dataset import RawData
from mptrain.data.paths import Source, file_of
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.reader import Match, Reader


class Idx(Reader):
    def matches(self, source: Source, read_options: ReadOptions) -> Match:
        file = file_of(source)
        return Match.WEAK if file and is_idx(file) else Match.NO

    def files(self, path: Path) -> Iterable[Path]:
        labels = labels_beside(path)
        return [path, labels] if labels else [path]

    def read(self, source: Source, read_options: ReadOptions) -> RawData:
        path = Path(source)
        arrays = {"x": read_idx(path)}
        needs_labels = "y" in read_options.wanted and not read_options.labels
        if needs_labels and (labels := labels_beside(path)):
            arrays["y"] = read_idx(labels)
        return RawData(arrays)


READER = Idx()
