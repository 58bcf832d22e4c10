"""Where each pass gets its examples: the text once, and after that a cache."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

from mptrain.errors import InputError
from mptrain.online.io.batch import BATCH_BYTES
from mptrain.online.io.cache import Cached, cache_header, frame, open_usable
from mptrain.online.io.outputs import Sink, closing_quietly
from mptrain.online.io.source import GZIP_MAGIC, Source, Stream, Text
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.options import Options
from mptrain.runtime.files import write_whole
from mptrain.runtime.guard import NamedPath

if TYPE_CHECKING:
    from mptrain.online.tables.schema import Schema

RANK = "{rank}"


class Data:
    """A run's examples. `share` is this rank and the number of ranks; `files` closes the files."""

    schema: "Schema | None" = None  # How they are made of a table, if they are.
    how_to_shuffle = "shuffle the lines, as with shuf"

    def __init__(
        self, options: Options, share: tuple[int, int], stop: threading.Event, files: ExitStack
    ) -> None:
        self.options = options
        self._stop = stop
        self._files = files
        self.path = None if options.data in (None, "-", "/dev/stdin") else options.data
        self._share = share
        self._offset = 0
        self._lines_before = 0
        # The files that hold examples, of all ranks, with the flag that names each.
        self.inputs: list[NamedPath] = [("--data", self.path)]
        if not self.path and not options.no_stdin:
            self.inputs = [("stdin", "/dev/stdin")]
        if options.mpi and self.path and RANK in self.path:
            self.inputs = [("--data", self.path.replace(RANK, str(n))) for n in range(share[1])]
            self.path = self.path.replace(RANK, str(share[0]))
            self._share = (0, 1)
        if self._share[1] > 1 and not self.path:
            raise InputError("--mpi needs a data file")
        if options.split_table:
            self._share = (0, 1)
        self.cache_path = options.cache_file or (
            f"{self.path or ''}.cache" if options.cache else None
        )
        if self.cache_path and share[1] > 1:
            self.cache_path += f".{share[0]}"
        self._stream = self._open()
        self.live = self._stream.size is None
        gzipped = not self.live and self._stream.starts_with(GZIP_MAGIC)
        self.expected_bytes = BATCH_BYTES if gzipped or self.live else self._stream.size or 0
        if options.audit and options.passes > 1 and (self.live or not self.path):
            raise InputError("--audit with --passes reads the text again, so it needs a file")
        self.name = self._stream.name
        self.caches = bool(self.cache_path) or (options.passes > 1 and not options.audit)
        self.cache: Sink | None = None
        self._cached: BinaryIO | None = None

    def _open(self) -> Stream:
        silent = not self.path and self.options.no_stdin
        stream = self._files.enter_context(Stream(os.devnull if silent else self.path, self._stop))
        if self._share[1] > 1:
            if stream.size is None or stream.starts_with(GZIP_MAGIC):
                raise InputError(
                    f"--mpi can split only a plain file: unpack {self.path}, "
                    f"or give each rank its own, with {RANK} in the name"
                )
            self._offset = stream.take_share(*self._share)
        return stream

    def place(self, line: int) -> str:
        """Return how messages name a line of this process's share."""
        if self._offset:
            with open(self.name, "rb") as file:
                while block := file.read(min(BATCH_BYTES, self._offset - file.tell())):
                    self._lines_before += block.count(b"\n")
            self._offset = 0
        return f"{self.name}, line {self._lines_before + line}"

    def _has_text(self) -> bool:
        """Return whether there is any text. If not, a cache is used whatever it was made from."""
        if self.path or not self.cache_path or not os.path.isfile(self.cache_path):
            return True
        return not os.isatty(0) and not self._stream.is_empty()

    def _table_key(self) -> str:
        """Return a digest of all that a table's examples depend on, besides its file."""
        return ""

    def _examples(self, hyperparameters: Hyperparameters, first: bool) -> Source:
        return Text(self._stream if first else self._open(), hyperparameters.is_multiline)

    def review(self, totals: Any) -> None:
        """Tell what the first pass has shown of a table."""

    @contextmanager
    def open_pass(self, hyperparameters: Hyperparameters, first: bool) -> Iterator[Source]:
        """Give the source of one pass. Meanwhile `cache` takes the frames, if one is written."""
        options = self.options
        path = self.cache_path
        header = cache_header(hyperparameters, self.path, self._share, self._table_key())
        if first and path:
            rebuild = options.kill_cache or options.audit or options.invert_hash
            alone = not self._has_text()
            if not rebuild and (found := open_usable(path, header, any_source=alone)):
                self._cached = self._files.enter_context(found)
                self.name = path if alone else self.name
            elif alone:
                raise InputError(
                    f"the cache {path} does not suit these flags: give -d to rebuild it"
                )
        if self._cached and not options.audit:
            yield Cached(self._cached, path or "of this run")
        elif not first or not self.caches:
            yield self._examples(hyperparameters, first)
        else:
            with ExitStack() as writing:
                if path:
                    draft = writing.enter_context(write_whole(path))
                    self._cached = self._files.enter_context(open(draft.name, "rb"))
                    self.cache = Sink(draft, path)
                else:
                    nameless = tempfile.TemporaryFile()  # noqa: SIM115
                    self._cached = self._files.enter_context(closing_quietly(nameless))
                    self.cache = Sink(nameless, f"the cache in {tempfile.gettempdir()} (TMPDIR)")
                self.cache.write(header)
                yield self._examples(hyperparameters, first)
                self.cache.write(*frame(b""))
            self.cache = None
