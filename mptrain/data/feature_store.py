"""The file in which encoded features are kept: an SQLite database of float32 values by key.

SQLite's transactions make it safe for runs that share it, and for one that is killed. It is only
a cache: what cannot be read is computed again, and a failure to write stops no run.
"""

import logging
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np

FORMAT = 1
# Releases with other formats use other files, and so never misread each other's.
NAME = f"features-{FORMAT}.sqlite"
MAX_BYTES = 2**32
MAX_UNUSED_DAYS = 30
WAIT_SECONDS = 60
IN_MEMORY = ":memory:"
SET_UP = f"""
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS features (key BLOB UNIQUE, used INTEGER, checksum INTEGER, value BLOB);
CREATE INDEX IF NOT EXISTS by_use ON features (used);
PRAGMA user_version = {FORMAT};
"""
FIND = "SELECT rowid, used, checksum, value FROM features WHERE key = ?"
OLDEST = "SELECT rowid, length(value) FROM features ORDER BY used, rowid"
USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""

log = logging.getLogger("mptrain")


def _today() -> int:
    return int(time.time() // 86_400)


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


class FeatureStore:
    """Threads and processes may share one, since each call has its own connection."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self._has_failed = False

    def read(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """The values of those keys that it has."""
        found = {}
        today = _today()
        with self._connected() as database:
            renewed = []
            database.execute("BEGIN")
            for key in keys:
                for row, used, checksum, value in database.execute(FIND, (key,)).fetchall():
                    if isinstance(value, bytes) and checksum == _checksum(key, value):
                        found[key] = np.frombuffer(value, "<f4")
                        renewed += [(today, row)] if used != today else []
            # A reader that turned into a writer would not wait for another writer, but fail.
            database.commit()
            if renewed:
                database.executemany("UPDATE features SET used = ? WHERE rowid = ?", renewed)
        return found

    def write(self, values: Mapping[bytes, np.ndarray]) -> None:
        """Adds the values, and removes those that are long unused or past the bound."""
        today = _today()
        blobs = ((key, value.astype("<f4", copy=False).tobytes()) for key, value in values.items())
        rows = ((key, today, _checksum(key, blob), blob) for key, blob in blobs)
        with self._connected() as database:
            database.execute("DELETE FROM features WHERE used < ?", (today - MAX_UNUSED_DAYS,))
            database.executemany("REPLACE INTO features VALUES (?, ?, ?, ?)", rows)
            _remove_oldest(database)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """A connection whose changes are committed. A failure ends the caller's block quietly."""
        try:
            # After a failure an empty database stands in, so that the run waits only once.
            database = _connect(IN_MEMORY if self._has_failed else self.path)
        except sqlite3.DatabaseError as error:
            self._give_up(error)
            database = _connect(IN_MEMORY)
        try:
            with closing(database), database:
                yield database
        except sqlite3.DatabaseError as error:
            self._give_up(error)

    def _give_up(self, error: sqlite3.DatabaseError) -> None:
        """Removes a damaged file, so that it starts afresh. After other errors, leaves it alone."""
        if not isinstance(error, sqlite3.OperationalError):
            with suppress(OSError):
                self.path.unlink(missing_ok=True)
                return
        self._has_failed = True
        log.warning(f"features are not kept for later runs: {self.path}: {error}")


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, WAIT_SECONDS, isolation_level="IMMEDIATE")
    with ExitStack() as on_failure:
        on_failure.callback(database.close)
        # Without syncing, a power cut may damage the file. The checksums catch that.
        database.execute("PRAGMA synchronous = OFF")
        if database.execute("PRAGMA user_version").fetchall() != [(FORMAT,)]:
            database.executescript(SET_UP)
        on_failure.pop_all()
    return database


def _remove_oldest(database: sqlite3.Connection) -> None:
    [(excess,)] = database.execute(USED_BYTES).fetchall()
    excess -= MAX_BYTES
    removed = []
    with closing(database.execute(OLDEST)) as oldest:
        while excess > 0 and (entry := oldest.fetchone()):
            removed.append(entry[:1])
            excess -= entry[1]
    database.executemany("DELETE FROM features WHERE rowid = ?", removed)
