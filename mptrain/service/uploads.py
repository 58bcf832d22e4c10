"""Turns the body of a request into a source that the readers take. No body is taken for a path."""

import codecs
import io
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mptrain.data.preprocessing import IMAGE_SUFFIXES, Preprocessing
from mptrain.data.sources import Source
from mptrain.data.tables.formats.foreign import GZIP
from mptrain.errors import InputError
from mptrain.service.messages import Refusal, Upload

# The files of uploads have names of ours, which messages must not show.
STEM = "upload"
JSON_STARTS = (b"[", b"{")
HEAD_BYTES = 1024


def source_of(upload: Upload, preprocessing: Preprocessing, is_table: bool, folder: Path) -> Source:
    """A file in `folder` for a table, lines or a photo; or else what JSON holds."""
    if upload.content_type.startswith("multipart/"):
        raise _unsupported("send the file itself as the body, as curl --data-binary @FILE does")
    if not upload.content.strip():
        forms = ", or ".join(accepted(preprocessing, is_table))
        raise InputError(f"the request is empty: send {forms}")
    if is_table:
        if upload.content_type.startswith("image/"):
            raise _unsupported("the model was trained on a table: send JSON or CSV")
        suffix = ".json" if _is_json(upload) else ".csv"
    elif preprocessing.has_rows and _is_json(upload):
        return _lines(upload.content)
    elif preprocessing.has_rows:
        if upload.content.startswith(GZIP):  # The reader would unpack it, to any size.
            raise _unsupported("a gzipped body needs the header Content-Encoding: gzip")
        suffix = ".txt"
    elif _is_json(upload):
        return _arrays(upload.content, preprocessing)
    else:
        suffix = _image_suffix(upload.content, preprocessing)
    path = folder / f"{STEM}{suffix}"
    path.write_bytes(upload.content)
    return path


def accepted(preprocessing: Preprocessing, is_table: bool = False) -> list[str]:
    """What a model takes, in words."""
    if is_table:
        return ["a JSON list of rows", "CSV"]
    if preprocessing.has_rows:
        return ["lines in Vowpal Wabbit's format", "a JSON list of them"]
    photo = ["a photo"] if preprocessing.kind_of("x") == "image" else []
    return [*photo, "a JSON list of samples"]


def without_paths(message: str, folder: Path) -> str:
    for file in folder.iterdir():
        message = message.replace(str(file), "the request").replace(file.name, "the request")
    return message.replace(str(folder), "the request")


def _unsupported(message: str) -> Refusal:
    return Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)


def _is_json(upload: Upload) -> bool:
    """Whether its type says so or, as curl gives all bodies one type, its first character."""
    if upload.content_type.endswith(("json", "jsonl", "csv")):
        return not upload.content_type.endswith("csv")
    start = upload.content[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8).lstrip()
    return start.startswith(JSON_STARTS)


def _image_suffix(content: bytes, preprocessing: Preprocessing) -> str:
    from PIL import Image

    # Pillow knows more formats than we read, and some of those would run other programs.
    known = Image.registered_extensions()
    suffixes = {known[suffix]: suffix for suffix in IMAGE_SUFFIXES if suffix in known}
    try:
        with Image.open(io.BytesIO(content), formats=list(suffixes)) as image:
            return suffixes.get(image.format or "", ".jpg")  # A camera's JPEG may be an MPO.
    except Image.DecompressionBombError:
        raise Refusal(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the photo has too many pixels"
        ) from None
    except (OSError, ValueError):
        raise _unsupported(f"the model takes {', or '.join(accepted(preprocessing))}") from None


def _lines(content: bytes) -> list[str]:
    try:
        return msgspec.json.decode(content, type=list[str])
    except (msgspec.MsgspecError, UnicodeError) as error:
        wanted = "the model takes a JSON list of lines in Vowpal Wabbit's format, and no rows"
        raise InputError(f"{wanted}: {error}") from None


def _arrays(content: bytes, preprocessing: Preprocessing) -> Source:
    """A list of samples, or an object with such a list for each array's name."""
    try:
        found = msgspec.json.decode(content, type=list[Any] | dict[str, list[Any]])
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise InputError(f"the request is no JSON list of samples: {error}") from None
    by_name = found if isinstance(found, dict) else {"x": found}
    arrays = {name: _array(samples) for name, samples in by_name.items()}
    # JSON has no bytes, so whole numbers stand for them.
    for name in arrays.keys() & preprocessing.byte_arrays:
        own = arrays[name]
        if own.dtype.kind == "i" and np.array_equal(own.astype(np.uint8), own):
            arrays[name] = own.astype(np.uint8)
    return arrays


def _array(samples: list[Any]) -> np.ndarray:
    arrays = []
    for number, sample in enumerate(samples, 1):
        try:
            arrays.append(np.array(sample))
        except ValueError:
            raise InputError(f"sample {number:,} has lists of unequal lengths") from None
        if arrays[-1].dtype.kind not in "biuf":
            raise InputError(f"sample {number:,} has a value that is no number")
        if arrays[-1].shape != arrays[0].shape:
            raise InputError(f"sample {number:,} has not as many values as the first")
    return np.array(arrays)
