"""What passes between the HTTP side of the service and the model's side."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mptrain.inference.requests import Columns

JSON = "application/json"
PNG = "image/png"

Rows = list[dict[str, Any]]


class Upload(NamedTuple):
    """The body of a request, with what its headers say of it."""

    content: bytes
    content_type: str
    charset: str | None = None
    wants_image: bool = False


class Answer(NamedTuple):
    content: bytes
    content_type: str = JSON


class Refusal(Exception):
    """A request that gets an error status and one line."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def json_answer(value: object) -> Answer:
    return Answer(msgspec.json.encode(value) + b"\n")


def rows_of(parts: Iterable[Columns]) -> Rows:
    """An object for each row. A float32 gets the digits that `predict` writes for it."""
    rows = []
    for columns in parts:
        names = [name for name, _ in columns]
        cells = [_plain(own) for _, own in columns]
        rows += [dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True)]
    return rows


def _plain(cells: Any) -> Any:
    if not isinstance(cells, np.ndarray):
        return [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    if cells.dtype == np.float32:
        return [float(str(cell)) for cell in cells]
    return cells.tolist()
