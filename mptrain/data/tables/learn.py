"""Decides, from a table's training rows, what becomes of each column."""

import logging
import re

import numpy as np

from mptrain.data.dataset import RawData
from mptrain.data.preprocessing import ReadOptions
from mptrain.data.splits import held_out, table_share
from mptrain.data.tables import spelling
from mptrain.data.tables.apply import encoded, known_rows, places_among
from mptrain.data.tables.cells import Cells
from mptrain.data.tables.columns import LARGEST, MAX_CATEGORIES, Column, Kind, Table
from mptrain.data.tables.raw import RawTable, Texts, folded, listed
from mptrain.errors import InputError

# A target of whole numbers is one of classes if it has no more different values than this.
MAX_NUMBERED_CLASSES = 20
MIN_IDENTIFIERS = 10
ID_NAME = re.compile(r"(?i:(.*[\W_])?(uu)?id|key|index|idx|row|no\.?|nr|#|unnamed.*)|.*[a-z]I[dD]")
FLAGS = {"true", "false", "yes", "no"}

log = logging.getLogger("mptrain")


def learn_table(raw_table: RawTable, read_options: ReadOptions) -> RawData:
    cells, arrays, target = Cells(raw_table, read_options), {}, None
    unused = raw_table.find_all(read_options.drop, "--drop")
    categorical = raw_table.find_all(read_options.categorical, "--categorical")
    kept = raw_table.find_all(read_options.keep, "--keep") | categorical
    rows, classes = np.arange(raw_table.rows), None
    if read_options.target:
        unused.add(goal := raw_table.find(read_options.target, "for --target"))
        rows, targets = _targets(cells, goal, read_options.task, goal in categorical)
        arrays["y"], classes = targets, None if targets.dtype.kind == "f" else targets
    elif read_options.task != "autoencode":
        raise InputError(
            f"--target must name the column to predict: one of {listed(raw_table.names)}"
        )
    share = table_share(len(rows)) if read_options.val_split is None else read_options.val_split
    training = ~held_out(len(rows), classes, share, read_options.split_seed)
    if read_options.target and classes is None:
        target = _measured(raw_table.names[goal], "number", targets[training])
    elif read_options.target:
        target = Column(raw_table.names[goal], "category")
    columns, values, left_out = [], [], {}
    for index in sorted(set(range(len(raw_table.names))) - unused):
        name = raw_table.names[index]
        if not name:
            if any(cells.texts(index).distinct):
                left_out[f"column {index + 1}"] = "has no name"
            continue
        raw_table.find(name, "")  # Refuses a name that two columns have.
        remedy = "name the column in --categorical or --drop"
        kind = "category" if index in categorical else cells.kind(index, remedy)
        alone = len(raw_table.names) - len(unused) == 1
        if index not in kept and _identifies(cells, index, kind, rows, alone):
            left_out[repr(name)] = "looks like an identifier (--keep keeps it)"
            continue
        column, own = _learn_column(cells, index, kind, rows[training], index in categorical)
        if len(np.unique(own[rows[training]])) < 2:
            left_out[repr(name)] = "is the same in all training rows"
            continue
        columns.append(column)
        values.append(own[rows])
    if not columns:
        why = "".join(f"; {name} {reason}" for name, reason in list(left_out.items())[:3])
        raise InputError(f"{raw_table.where} has no column to learn from{why}")
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        log.warning(f"left out {listed(names, str)}: {'each' if names[1:] else 'it'} {reason}")
    table = Table(tuple(columns), target, read_options.missing)
    _describe(table, values)
    return RawData({"x": encoded(table, values, raw_table.where), **arrays}, table=table)


def _targets(
    cells: Cells, index: int, task: str | None, exact: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a target, and those targets: floats to regress on, or labels."""
    name = cells.raw_table.names[index]
    if task == "autoencode":
        raise InputError("--task autoencode has no --target: --drop leaves a column out")
    if (task := task or ("classify" if exact else None)) == "classify":
        kind: Kind = "category"
    else:
        kind = "number" if task else cells.kind(index, "give --task classify")
    if kind == "date":
        raise InputError(f"the target {name!r} holds dates: make it a number, such as of days")
    if kind == "number":
        values = cells.values(index, kind)
        rows = known_rows(cells, index, ~np.isnan(values))
        count, whole = len(np.unique(values[rows])), not (values[rows] % 1).any()
        if count < 2:
            raise InputError(f"the target {name!r} is the same in every row")
        few = count <= max(2, min(MAX_NUMBERED_CLASSES, len(rows) // 5))
        if task or not (whole and few and abs(values[rows]).max() < 2**53):
            return rows, values[rows]
        log.info(
            f"{name!r} has {count} whole values, taken as classes; --task regress overrides it"
        )
        return rows, values[rows].astype(np.int64)
    distinct, codes = _categories(cells, index, exact)
    rows = known_rows(cells, index, np.array(list(map(bool, distinct)))[codes])
    if all(re.fullmatch(r"|-?(0|[1-9]\d{0,14})(\.0*)?", text, re.ASCII) for text in distinct):
        return rows, np.array([int(spelling.number(t, ".") or 0) for t in distinct])[codes[rows]]
    if not task and len(distinct) > max(MAX_NUMBERED_CLASSES, len(rows) // 2):
        raise InputError(
            f"the target {name!r} has {len(distinct):,} different texts in {len(rows):,} rows: "
            "if they are classes, give --task classify"
        )
    return rows, np.array(distinct, object)[codes[rows]]


def _identifies(cells: Cells, index: int, kind: Kind, rows: np.ndarray, alone: bool) -> bool:
    """Whether it is mostly different texts, or whole numbers that count or are named as ids."""
    named = bool(ID_NAME.fullmatch(cells.raw_table.names[index]))
    if kind == "category":
        distinct, codes = cells.texts(index)
        filled = codes[rows][np.array(list(map(bool, distinct)))[codes[rows]]]
        count = len(np.unique(filled))
        return 2 * count > len(filled) and (named or count >= MIN_IDENTIFIERS)
    values = cells.values(index, kind)
    if kind == "date" or (values % 1 != 0).any():
        return False
    counting = values[0] in (0, 1) and (np.diff(values) == 1).all()
    if counting and not alone and len(values) >= MIN_IDENTIFIERS:
        return True
    return named and 2 * len(np.unique(values)) > len(values)


def _learn_column(
    cells: Cells, index: int, kind: Kind, training: np.ndarray, exact: bool
) -> tuple[Column, np.ndarray]:
    """The column, and its values in all rows."""
    name = cells.raw_table.names[index]
    if kind != "category":
        values = cells.values(index, kind)
        return _measured(name, kind, values[training]), values
    texts = _categories(cells, index, exact)
    if {text.lower() for text in texts.distinct if text} <= FLAGS:
        texts = texts.map(str.lower)
    sizes = np.bincount(texts.codes[training], minlength=len(texts.distinct)).tolist()
    counts = {text: size for text, size in zip(texts.distinct, sizes, strict=True) if size}
    marked = bool(counts.pop("", 0))
    common = sorted(counts, key=lambda text: (-counts[text], text))[:MAX_CATEGORIES]
    if len(counts) > len(common):
        log.warning(
            f"{name!r} has {len(counts):,} categories: the {len(common)} commonest are kept"
        )
    column = Column(name, kind, categories=tuple(sorted(common)), marked=marked)
    return column, places_among(texts, column.categories)


def _measured(name: str, kind: Kind, values: np.ndarray) -> Column:
    known = values[~np.isnan(values)]
    mean, deviation = (float(known.mean()), float(known.std())) if len(known) else (0.0, 0.0)
    varies = deviation > max(1 / LARGEST, 1e-14 * abs(mean))
    return Column(name, kind, mean, deviation if varies else 1.0, marked=len(known) < len(values))


def _categories(cells: Cells, index: int, exact: bool) -> Texts:
    """Male, male and MALE become the commonest of them. Aa and AA, or aB and Ab, stay two."""
    texts = cells.texts(index)
    alike: dict[str, list[str]] = {}
    sizes = dict(zip(texts.distinct, np.bincount(texts.codes).tolist(), strict=True))
    for text in () if exact else sorted(sizes, key=lambda text: (-sizes[text], text)):
        plain = text in (text.lower(), text.upper(), text.title(), text.capitalize())
        if plain and (len(key := folded(text).rstrip(".")) > 2 or key == "no"):
            alike.setdefault(key, []).append(text)
    merged = {text: group[0] for group in alike.values() for text in group[1:]}
    if merged:
        log.warning(
            f"in {cells.raw_table.names[index]!r}, took {listed(merged)} for "
            f"{listed(merged.values())} (--categorical keeps spellings apart)"
        )
    return texts.map(lambda text: merged.get(text, text))


def _describe(table: Table, values: list[np.ndarray]) -> None:
    for kind, heading in (("number", "numbers"), ("date", "dates"), ("category", "categories")):
        if names := [column.name for column in table.columns if column.kind == kind]:
            log.info(f"{heading}: {listed(names)}")
    gaps = [int(np.isnan(own).sum()) for own in values]
    if holed := [column.name for column, gap in zip(table.columns, gaps, strict=True) if gap]:
        log.info(f"filled {sum(gaps):,} missing cells in {listed(holed)}")
