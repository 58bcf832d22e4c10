"""Says how a run's data was read."""

import logging
from collections import Counter
from dataclasses import replace

from mptrain.audit.findings import Audit
from mptrain.audit.stored import StoredRun
from mptrain.data.tables.columns import Column
from mptrain.data.tables.notices import missing_cells
from mptrain.data.tables.raw import listed
from mptrain.net.layers.base import Shape
from mptrain.report.page import Html, section, table, tag
from mptrain.report.scores import noun, number, sentence
from mptrain.settings.groups import DATA_PATHS

MAX_NOTICES = 20
MAX_CATEGORIES = 5
ROLES = {
    "drop": "was dropped with --drop",
    "weight": "says how much each row counts",
    "split_by": "names the groups that were kept on one side of each split",
}


def reading(audit: Audit) -> list[Html]:
    run = audit.run
    parts = [table((), _facts(run)), *_classes(run), *_columns(audit), *_notices(audit)]
    return section("How the data was read", parts)


def _facts(run: StoredRun) -> list[tuple[str, object]]:
    model = run.model
    preprocessing = model.preprocessing
    facts: list[tuple[str, object]] = [
        (key.replace("_", " ").capitalize(), path)
        for key in DATA_PATHS
        if (path := getattr(run.settings.data, key))
    ]
    if run.inputs and run.has_its_data:
        train, val, test = run.inputs
        sizes = [f"{train.stored:,} {noun(run)}"]
        sizes += [f"{len(val):,} more to validate on"] if val and val.is_separate else []
        sizes += [f"{len(test):,} more to test on"] if test else []
        facts.append(("Size", ", ".join(sizes)))
    if preprocessing.table:
        targets = [column.name for column in preprocessing.table.targets]
        facts += [("Predicts", listed(targets, str))] if targets else []
    elif "x" in preprocessing.shapes:
        shape = Shape(*preprocessing.shapes["x"])
        sides = "values" if shape[:2] == (1, 1) else "(height, width, channels)"
        facts.append(("Each is read as", f"{shape} {sides}"))
    if model.backbone:
        licence = model.backbone.licence or "unknown"
        facts.append(("Pretrained network", f"{model.backbone.name} (licence: {licence})"))
    return facts


def _classes(run: StoredRun) -> list[Html]:
    model = run.model
    if run.inputs and run.has_its_data and (classes := model.preprocessing.labels.get("y")):
        sizes = replace(run.inputs.train, subset=None).class_sizes()
        pairs = sorted(zip(classes, sizes, strict=True), key=lambda pair: -pair[1])
        rows = [(label, f"{size:,}", f"{size / sizes.sum():.1%}") for label, size in pairs]
        return [tag("h3", "Classes"), table(["Class", noun(run).capitalize(), "Share"], rows, 30)]
    names = model.classes or model.preprocessing.label_names
    title = "Classes, by their values in the masks" if model.preprocessing.masks else "Classes"
    return [tag("h3", title), tag("p", listed(map(str, names), str))] if names else []


def _described(column: Column) -> str:
    if column.hashed:
        return "private, so only hashes are kept"
    if column.kind == "category":
        more = ", …" * (len(column.categories) > MAX_CATEGORIES)
        return f"{len(column.categories):,}: {', '.join(column.categories[:MAX_CATEGORIES])}{more}"
    return f"mean {number(column.mean)}" if column.kind == "number" else ""


def _columns(audit: Audit) -> list[Html]:
    run = audit.run
    stored = run.model.preprocessing.table
    if not stored:
        return []
    missing = {}
    left_out = {}
    if audit.table and run.has_its_data:
        found = audit.table.values
        pairs = zip(found.table.columns, found.values, strict=True)
        missing = {column.name: f"{missing_cells(values):,}" for column, values in pairs}
        left_out = dict(audit.table.left_out)
    for key, role in ROLES.items():
        if names := getattr(run.settings.table, key):
            left_out[names] = role
    rows = [(own.name, own.kind, _described(own), missing.get(own.name)) for own in stored.columns]
    kinds = Counter(column.kind for column in stored.columns)
    counted = ", ".join(f"{kind}: {count:,}" for kind, count in kinds.items())
    parts = [tag("h3", f"Columns that the model uses ({counted})")]
    parts.append(table(["Column", "Read as", "Values", "Missing cells"], rows))
    if left_out:
        reasons = [(name, f"It {reason}") for name, reason in left_out.items()]
        parts += [tag("h3", "Columns that were left out"), table(["Column", "Why"], reasons)]
    return parts


def _notices(audit: Audit) -> list[Html]:
    """What the reader warned of or left out, but for the columns, which have their own table."""
    run = audit.run
    reasons = tuple(audit.table.left_out.values()) if audit.table else ()
    lines = [
        line
        for record in run.reader_log
        if not (line := record.getMessage()).endswith(reasons)
        and (record.levelno >= logging.WARNING or line.startswith("left out"))
    ]
    if not (lines and run.has_its_data):
        return []
    items = (tag("li", sentence(line)) for line in lines[:MAX_NOTICES])
    return [tag("h3", "Noted while reading"), tag("ul", *items)]
