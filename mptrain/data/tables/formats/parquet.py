"""Parquet files, read by DuckDB."""

import glob
import re
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np

from mptrain.data.arrays.access import open_input
from mptrain.data.tables.raw import Numbers, RawTable, Texts, check_width
from mptrain.errors import InputError
from mptrain.runtime.cpus import usable_cores, usable_memory

# These types become NumPy's own. All others, FLOAT too, are read from their text, as from CSV.
NATIVE_TYPES = re.compile(r"DOUBLE|U?(TINYINT|SMALLINT|INTEGER|BIGINT)")
NUMBER_TYPES = re.compile(r"FLOAT|U?HUGEINT|DECIMAL\(\d+,\d+\)")


class ParquetTable(RawTable):
    def __init__(self, path: Path) -> None:
        open_input(path).close()
        settings: dict[str, str | bool | int | float | list[str]] = {
            "threads": usable_cores(),
            "memory_limit": f"{max(usable_memory() // 2, 2**28)}B",
            "autoinstall_known_extensions": False,
            "temp_directory": "",  # Otherwise it would spill into the user's folder.
        }
        try:
            with closing(duckdb.connect(config=settings)) as base:
                base.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
                file = base.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
                names = file.columns
                check_width(names, path)
                self._types = [str(kind) for kind in file.types]
                cells = (
                    f"#{place + 1}{'' if NATIVE_TYPES.fullmatch(kind) else '::VARCHAR'} AS c{place}"
                    for place, kind in enumerate(self._types)
                )
                self._columns = list(file.project(", ".join(cells)).fetchnumpy().values())
        except (duckdb.Error, UnicodeError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"cannot read {path}: {cause}") from None
        super().__init__(str(path), names, len(self._columns[0]))

    def numbers(self, index: int) -> Numbers | None:
        column = np.ma.asarray(self._columns[index])
        if NATIVE_TYPES.fullmatch(self._types[index]):
            return Numbers(np.ma.filled(column.astype(np.float64), np.nan))
        if NUMBER_TYPES.fullmatch(self._types[index]):
            return Numbers(column.filled("nan").astype(np.float64))
        return None

    def texts(self, index: int) -> Texts:
        cells = np.ma.asarray(self._columns[index]).tolist()
        return Texts.of("" if cell is None else str(cell) for cell in cells)

    def is_boolean(self, index: int) -> bool:
        return self._types[index] == "BOOLEAN"
