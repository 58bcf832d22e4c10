"""Names the format of a file that holds a table in a form that mptrain does not read."""

import re
from pathlib import Path

from mptrain.data.arrays.access import open_input
from mptrain.errors import InputError

HEAD_BYTES = 2**16
GZIP = b"\x1f\x8b"
# How each format begins, its name, and a way to make a table of it.
_FORMATS = (
    (
        rb"(?i)(\s|%[^\n]*+)*+@relation\s",
        "an ARFF file",
        "save it as CSV: the names of its @attribute lines as the header, then what follows @data",
    ),
    (
        rb"(\s|#[^\n]*+)*+[-+]?[\d.,]++([ \t]++(\d++|qid):[-+\d.eE]++)++[ \t]*+(#|\r|\n|$)",
        "in LIBSVM's format",
        "put ' |' after each label for `mptrain online`, or save it as CSV",
    ),
    (
        rb"\s*+[-+]?[\d.]++( [\d.]++)?( '[^\s|]*+)? ?\|\w*+ [^\s|,;:]++:[-+\d.]",
        "in Vowpal Wabbit's format",
        "give it to `mptrain online`",
    ),
    (rb'\s*+(\[\s*+)?\{\s*+"[^"\n]*+"\s*+:', "JSON", "give it a name that ends in .jsonl"),
    (rb"(?i)\s*+<(!doctype|html|\?xml|table)\b", "HTML or XML", "save its table as CSV"),
    (rb"PK\x03\x04", "a zip archive or a workbook", "unpack it, or end its name in .xlsx"),
    (rb"\xd0\xcf\x11\xe0\xa1\xb1", "an old workbook", "save it as .xlsx or CSV"),
    (rb"PAR1\x15", "a Parquet file", "give it a name that ends in .parquet"),
    (rb"ARROW1\0", "an Arrow or Feather file", "save it as Parquet"),
    (rb"BZh[1-9]1AY&SY", "a bzip2 file", "unpack it, or pack it with gzip"),
    (rb"\xfd7zXZ\0", "an xz file", "unpack it, or pack it with gzip"),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard file", "unpack it, or pack it with gzip"),
    (rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "an archive", "unpack it"),
    (rb"\x89HDF\r\n", "an HDF5 file", "save its table as Parquet or CSV"),
    (rb"\x80[\x04\x05]\x95", "a pickle", "save its table as Parquet or CSV"),
    (rb"<stata_dta>|\$FL[23]@", "a file of Stata or SPSS", "export its table as CSV"),
    (rb"%PDF-\d", "a PDF file", "save its table as CSV"),
    (rb"SQLite format 3\0", "an SQLite database", "export its table as CSV"),
)


def refuse_foreign_format(path: Path) -> None:
    with open_input(path) as file:
        head = file.read(HEAD_BYTES)
    if head.startswith(GZIP) and path.suffix.lower() != ".gz":
        raise InputError(f"{path} is a gzip file: unpack it, or end its name in .gz")
    refuse_foreign_head(head, path)


def refuse_foreign_head(head: bytes, where: object) -> None:
    head = head.removeprefix(b"\xef\xbb\xbf")
    for start, name, remedy in _FORMATS:
        if re.match(start, head):
            raise InputError(f"{where} is {name}, which mptrain does not read as a table: {remedy}")
