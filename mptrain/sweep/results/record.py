"""The record, in each job's folder, of how the job ended."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from mptrain.errors import InputError
from mptrain.net.model import check_format

FORMAT = 1
RECORD = "job.json"


class Record(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    job: str
    number: int = 0  # Its place among the jobs of the sweep that ran it.
    command: Literal["train", "online"]
    status: Literal["done", "failed", "pruned"]
    reason: str = ""
    varied: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    arguments: list[str] = []  # Of the same run alone, where no config.toml has them.
    result: dict[str, bool | int | float | str | None] = {}
    curve: dict[int, float] = {}  # What Optuna was told of each block.
    performer: str = ""
    engine: str = ""
    seconds: float = 0.0


class _Version(msgspec.Struct):
    format: Any = None


def read_record(folder: Path) -> Record | None:
    path = folder / RECORD
    try:
        content = path.read_bytes()
        check_format(msgspec.json.decode(content, type=_Version).format, FORMAT, str(path))
        return msgspec.json.decode(content, type=Record)
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(f"cannot read {path} ({error}): delete it to run its job again") from None
