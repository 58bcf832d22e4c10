"""Finds the columns of labels in a table, and says whether whole numbers there are quantities."""

import numpy as np

from mptrain.data.images.boxes import boxes_refusal, has_box_columns
from mptrain.data.images.labels.rows import split_column
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.tables.counts import CLASS_NAME, MAX_NUMBERED_CLASSES, MEASURE_NAME, is_count
from mptrain.data.tables.raw import RawTable, folded, listed, name_words, tidy
from mptrain.errors import InputError

LABEL_COLUMNS = ("label", "labels", "class", "classes", "category", "tags", "target")
FLAGS = {"0": False, "0.0": False, "false": False, "no": False, "": False}
FLAGS |= {"1": True, "1.0": True, "true": True, "yes": True}
# Numbers of classes leave few gaps.
MIN_USED_SHARE = 0.9


def label_columns(table: RawTable, file_column: int, read_options: ReadOptions) -> list[int]:
    """Return the columns of labels: in the table's order, or in that of a model's outputs."""
    trained = read_options.trained
    if trained and len(trained.target_columns) > 1:
        return [table.find(name, "the model's target") for name in trained.target_columns]
    if read_options.target:
        return sorted(table.find_all(read_options.target, "--target"))
    if has_box_columns(table.names) and not trained:
        raise boxes_refusal(f"{table.where} is a table of boxes, unless --target names labels")
    others = [n for n, name in enumerate(table.names) if n != file_column and name]
    if read_options.split_by and (not trained or table.has(read_options.split_by)):
        groups = table.find(read_options.split_by, "for --split-by")
        others = [n for n in others if n != groups]
    if len(others) > 1 and (splits := split_column(table)) in others:
        others.remove(splits)
    named = [n for n in others if folded(table.names[n]) in LABEL_COLUMNS]
    if len(named) == 1:
        return named
    if len(others) == 1 or (others and all(is_flags(table, n) for n in others)):
        return others
    if not others:
        raise InputError(f"{table.where} has the images' names, but no column of labels")
    raise InputError(
        f"--target must name the column of labels in {table.where}: "
        f"it has {listed(table.names[n] for n in others)}"
    )


def is_flags(table: RawTable, column: int) -> bool:
    return all(tidy(text).lower() in FLAGS for text in table.texts(column).distinct)


def are_quantities(name: str, values: np.ndarray) -> bool:
    """Return whether whole numbers count or measure something, and so are no classes.

    Photos often have hundreds of numbered classes, so many values alone show nothing.
    """
    distinct, sizes = np.unique(values, return_counts=True)
    words = name_words(name)
    if is_count(name, distinct, sizes):
        return True
    if CLASS_NAME.search(words) or len(distinct) < 3:
        return False
    if MEASURE_NAME.search(words):
        return True
    are_numbered = distinct[0] in (0, 1) and len(distinct) >= MIN_USED_SHARE * distinct[-1]
    return len(distinct) > MAX_NUMBERED_CLASSES and not are_numbered
