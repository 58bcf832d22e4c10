"""The one form in which every reader's data reaches training."""

import os
import shutil
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mptrain.data.arrays.access import Array, LazyArray, fill, pieces, sample_bytes, spread, take
from mptrain.data.learnt import Learnt
from mptrain.data.order import by_weight
from mptrain.data.preprocessing import ArrayKind, Label, MaskCoding, Preprocessing
from mptrain.data.splits import Splitter
from mptrain.data.tables.columns import Table
from mptrain.runtime.cpus import usable_memory
from mptrain.runtime.segment import NoSharedMemory, new_array, segment_of

MAX_RESIDENT_BYTES = 2**31
# Runs of rows are read about as fast from the disk's cache, which the system can take back.
MAX_RESIDENT_RUNS_BYTES = 2**27
# Past this, the fingerprint of an array covers only some evenly spaced samples.
MAX_HASHED_BYTES = 2**30
MAX_MEASURED_BYTES = 2**28
SAMPLE_BYTES = 2**25
COUNTED_ROWS = 2**20


@dataclass
class RawData:
    """What a reader found: arrays of any type, with samples along the first axis."""

    arrays: dict[str, Array]
    files: Sequence[str] | None = None  # Of each row: its file, or a table's --id.
    groups: np.ndarray | None = None  # Rows of one group stay on one side of a split.
    table: Table | None = None
    # Of images with more than 8 bits: the values that became 0 and 255. See `depth`.
    pixel_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    weights: np.ndarray | None = None  # How much each row counts.
    splitter: Splitter | None = None  # Of a table, or of photos whose labels name groups.
    label_names: tuple[str, ...] = ()
    label_columns: str | None = None  # Those of a table of labels, if they must be remembered.
    target_columns: tuple[str, ...] = ()  # The names of the numbers in `y`.
    masks: MaskCoding | None = None
    # What each array is. The shape of one that is not listed decides.
    kinds: dict[str, ArrayKind] = field(default_factory=dict)
    resized: bool = False  # Whether the reader scaled images to the options' `shape`.
    # The classes of a training table's arrays, which hold class numbers already.
    classes: dict[str, tuple[Label, ...]] = field(default_factory=dict)
    is_whole: bool = True  # False for one of a table's several chunks.
    in_runs: bool = False  # Whether it is a long table, which is shuffled in runs of rows.


@dataclass
class Dataset:
    """Arrays as engines take them: N×H×W×C of uint8 or float32, or N class numbers of int32."""

    arrays: dict[str, Array]
    preprocessing: Preprocessing
    files: Sequence[str] | None = None
    groups: np.ndarray | None = None
    subset: np.ndarray | None = field(default=None, repr=False)  # Rising rows; None for all.
    weights: np.ndarray | None = None
    splitter: Splitter | None = None
    # The data that this was augmented or computed from, and whose fingerprint it has.
    origin: "Dataset | None" = field(default=None, repr=False)
    is_separate: bool = False  # Whether it was read apart from the training data, as --val is.
    # Of training data: how many samples of "val" and of "test" it has too, if they were compared.
    overlaps: dict[str, int] = field(default_factory=dict)
    # Of a warm start's training data: the samples that the earlier model has learnt.
    earlier: Learnt | None = field(default=None, repr=False)
    is_whole: bool = True  # False for one of a table's several chunks.
    in_runs: bool = False  # Whether it is a long table, which is shuffled in runs of rows.

    def __len__(self) -> int:
        return self.stored if self.subset is None else len(self.subset)

    @property
    def stored(self) -> int:
        """The number of rows in each array, of which a split uses only some."""
        return len(next(iter(self.arrays.values())))

    @property
    def sample_bytes(self) -> int:
        return sum(map(sample_bytes, self.arrays.values()))

    @property
    def resident(self) -> bool:
        """Whether workers can reach all of it where it is."""
        arrays = self.arrays.values()
        return all(isinstance(a, np.ndarray) and segment_of(a) is not None for a in arrays)

    def ids(self, places: np.ndarray, epoch: int = 0) -> np.ndarray:
        """Return the ids (see `arrays.access`) of the samples at those places, from 0 to `len`."""
        rows = places if self.subset is None else self.subset[places]
        return np.add(rows, epoch * self.stored, dtype=np.int64)

    @cached_property
    def sample_weights(self) -> np.ndarray | None:
        """The weight of each sample, scaled to a mean of 1."""
        if self.weights is None:
            return None
        own = self.weights[self.ids(np.arange(len(self)))]
        return own / own.mean()

    def representatives(self, most: int) -> np.ndarray:
        """Return the places of some samples, each as often as its weight says."""
        places = spread(len(self), most)
        if self.sample_weights is None:
            return places
        return by_weight(self.sample_weights, len(places))

    def take(self, places: np.ndarray) -> dict[str, np.ndarray]:
        """Return copies of a few samples."""
        return {name: take(array, self.ids(places)) for name, array in self.arrays.items()}

    def class_sizes(self, weights: np.ndarray | None = None, name: str = "y") -> np.ndarray:
        """Return each class's number of samples, or the sum of their `weights`."""
        numbers = np.asarray(self.arrays[name])
        sizes = []
        for start in range(0, max(len(self), 1), COUNTED_ROWS):
            places = np.arange(start, min(start + COUNTED_ROWS, len(self)))
            own = None if weights is None else weights[places]
            classes = len(self.preprocessing.labels[name])
            sizes.append(np.bincount(numbers[self.ids(places)], own, classes))
        return np.sum(sizes, 0)

    def shared(self) -> "Dataset":
        """Return the same data in shared memory, if it fits with room to spare; else this one."""
        room = usable_memory()
        if os.path.isdir("/dev/shm"):
            room = min(room, shutil.disk_usage("/dev/shm").free)
        drawn = any(isinstance(a, LazyArray) and not a.constant for a in self.arrays.values())
        most = MAX_RESIDENT_RUNS_BYTES if self.in_runs else MAX_RESIDENT_BYTES
        if drawn or self.stored * self.sample_bytes > min(room // 2, most):
            return self
        try:
            arrays = {
                name: fill(new_array(a.shape, a.dtype, "the data"), a, np.arange(len(a)))
                for name, a in self.arrays.items()
            }
        except NoSharedMemory:
            return self
        for array in arrays.values():
            array.flags.writeable = False  # So an engine can tell it from a working set.
        return replace(self, arrays=dict(arrays))

    def any_splitter(self) -> Splitter:
        """Return what splits all stored samples: the reader's own, or else a plain one."""
        if self.splitter:
            return self.splitter
        has_classes = "y" in self.preprocessing.labels and "y" in self.arrays
        classes = np.asarray(self.arrays["y"]) if has_classes else None
        splitter = Splitter(np.arange(self.stored), classes, self.groups)
        if self.groups is None:
            return splitter
        return splitter._replace(kind="groups", reason="whole photos, each with all its patches")

    def units(self) -> np.ndarray:
        """Return a number from 0 for each sample, which those share that are not independent."""
        return self.any_splitter().among(self.ids(np.arange(len(self)))).units()

    def split(self, share: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """Return the rest, and that share of the samples: of each class, or of the groups."""
        held = self.any_splitter().held_out(share, seed)
        rest = replace(self, subset=np.flatnonzero(~held))
        return rest, replace(self, subset=np.flatnonzero(held))

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes with the samples, and not with where they are kept."""
        if self.origin is not None:
            return self.origin.fingerprint
        total = zlib.crc32(ascii(self.preprocessing.labels).encode())
        for name, array in sorted(self.arrays.items()):
            total = zlib.crc32(f"{name} {array.shape} {array.dtype}".encode(), total)
            if name == "x" and (cells := self._keys_for_vectors()) is not None:
                total = zlib.crc32(cells.tobytes(), total)
                continue
            size = sample_bytes(array)
            huge = len(array) * size > MAX_HASHED_BYTES
            some = spread(len(array), min(2**16, SAMPLE_BYTES // size)) if huge else None
            for piece in pieces(array, some):
                total = zlib.crc32(piece.data, total)
        # Copies are looked for only when needed, and a resumed run may newly ask for --folds.
        is_split = self.preprocessing.table or self.subset is not None
        keys = (self.splitter.groups, self.splitter.times) if self.splitter and is_split else ()
        for extra in (self.weights, *keys):
            if extra is not None:
                total = zlib.crc32(extra.tobytes(), total)
        return f"{len(self)}-{total:08x}"

    def _keys_for_vectors(self) -> np.ndarray | None:
        """Return the rows' keys, if `x` has an encoder's vectors, whose bits depend on the CPU."""
        table = self.preprocessing.table
        return self.splitter.keys if table and table.encoder and self.splitter else None

    def statistics(self, name: str, by_channel: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and deviation of an array's values as a data layer sees them, as C×H×W.

        `by_channel` makes both C×1×1. Without it only the mean is measured.
        """
        if self.origin is not None:
            return self.origin.statistics(name, by_channel)
        array = self.arrays[name]
        rows = self.ids(spread(len(self), MAX_MEASURED_BYTES // sample_bytes(array)))
        # Measuring from the first sample keeps a large offset from swamping a small variance.
        first = take(array, rows[:1])[0].astype(np.float64)
        sums = np.zeros_like(first)
        squares = np.zeros_like(first)
        for piece in pieces(array, rows):
            sums += piece.sum(0, np.float64)
            if by_channel:
                away = piece - first
                squares += np.einsum("nhwc,nhwc->hwc", away, away)
        mean = sums / len(rows)
        deviation = np.ones_like(first)
        scale = 255 if array.dtype == np.uint8 else 1
        if by_channel:
            centre = mean.mean((0, 1), keepdims=True)
            variance = squares / len(rows) - (mean - first) ** 2 + (mean - centre) ** 2
            deviation = np.sqrt(variance.mean((0, 1), keepdims=True).clip(0)) / scale
            deviation[deviation < 1e-12] = 1
            mean = centre
        return (mean / scale).transpose(2, 0, 1), deviation.transpose(2, 0, 1)
