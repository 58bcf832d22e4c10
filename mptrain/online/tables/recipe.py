"""A run's schema and its learner's flags: from a sample of its table, or from the model of -i."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from mptrain.data.preprocessing import ReadOptions, TargetKind
from mptrain.data.tables.raw import folded
from mptrain.errors import InputError
from mptrain.online.model.cost_options import CostOptions
from mptrain.online.model.hyperparameters import MAX_BITS, Hyperparameters, Modes
from mptrain.online.model.wording import refuse_together
from mptrain.online.options import Options
from mptrain.online.tables import target as targets
from mptrain.online.tables.crossing import Crossing, as_typed
from mptrain.online.tables.sample import Sample
from mptrain.online.tables.schema import Schema
from mptrain.online.tables.survey import DROPPED, NOT_KEPT, survey
from mptrain.runtime.integers import bits_for

# The bits for a short table, for a long one, and at most, when there are crosses or classes.
SHORT_BITS, LONG_BITS, MOST_BITS = 20, 22, 24
# The learner divides its rate by the root of a row's features, which is too much for a few.
RATE = 0.75
SEVERAL_CLASSES_RATE = 1.5
FULL_RATE_COLUMNS = 16
# Each feature starts as if it had been in some rows, so that a rare one takes no full first step.
# The noise of rare features adds up, so there is a row for every two columns of identifiers.
MAX_FIRST_ROWS = 16
CLASS_LOSSES = ("logistic", "hinge")
# The flags on a table that `ReadOptions` lacks.
OWN_FLAGS = ("task", "shuffle")
# The tasks that --task may name. This folder lies below `tasks`, and cannot ask them.
TARGET_KINDS: dict[str, TargetKind] = {"classify": "classes", "regress": "numbers"}
CHOICES = {
    "task": tuple(TARGET_KINDS),
    "decimal": ("point", "comma"),
    "date_order": ("dmy", "mdy"),
}


class Recipe(NamedTuple):
    schema: Schema
    options: Options


def order_flags(options: Options) -> dict[str, Any]:
    """Return the flags that need the rows in their own order, with their values."""
    return {"-t": options.testonly, "-p": options.answers, "-r": options.raw_predictions}


def check_flags(options: Options) -> None:
    """Refuse what needs lines of text."""
    for name, known in CHOICES.items():
        if (value := options.table.get(name, known[0])) not in known:
            flag = "--" + name.replace("_", "-")
            raise InputError(f"{flag} must be one of {', '.join(known)}, not {value!r}")
    listings = {"--audit": options.audit, "--invert_hash": options.invert_hash}
    for flag, value in (listings | {"--readable_model": options.readable_model}).items():
        if value:
            raise InputError(f"{flag} cannot be used with a table: use `mptrain explain`")
    if options.vw_model:
        raise InputError("--vw_model cannot be used with a table, whose hashes Vowpal Wabbit lacks")
    if "shuffle" in options.table:
        refuse_together("--shuffle", order_flags(options))
    learning = options.learning
    unfit = {f"--{name}": name in learning for name in ("hash", "hash_seed")}
    unfit |= {"--mpi": options.mpi, "--indexing": options.indexing is not None}
    costs = {field.name for field in dataclasses.fields(CostOptions)} - {"classweight"}
    refuse_together("a table", unfit | {f"--{name}": name in costs for name in learning})


def read_options_of(options: Options) -> ReadOptions:
    flags = {name: value for name, value in options.table.items() if name not in OWN_FLAGS}
    ignored = map(as_typed, options.learning.get("ignore", ()))
    flags["drop"] = ",".join(filter(None, [flags.get("drop"), *ignored])) or None
    flags["keep"] = ",".join(map(as_typed, options.learning.get("keep", ()))) or None
    # Nobody is there to ask about a time zone that comes late in a stream.
    return ReadOptions(**flags, target_kind=_target_kind(options), allow_drift=True)


def _target_kind(options: Options) -> TargetKind | None:
    learning = options.learning
    loss = learning.get("loss_function")
    kind = TARGET_KINDS.get(options.table.get("task", ""))
    has_classes = "oaa" in learning or "binary" in learning or "positive" in options.table
    has_classes = has_classes or loss in CLASS_LOSSES
    if kind == "numbers" and has_classes:
        raise InputError("--task regress excludes the flags and the losses that need classes")
    if has_classes:
        return "classes"
    return kind or ("numbers" if loss else None)


def new_recipe(
    sample: Sample, options: Options, read_options: ReadOptions, is_pipe: bool
) -> Recipe:
    head = sample.table
    target = targets.learn_target(head, read_options, options.learning.get("oaa"), is_pipe)
    found = survey(sample, target, read_options)
    weights = np.append(sample.weights, 1)[target.known.rows]
    schema = Schema(
        tuple(found.columns),
        target.column,
        target.classes,
        target.positive,  # type: ignore[arg-type]
        weight=found.weight,
        missing=read_options.missing,
        not_missing=read_options.not_missing,
        headerless_width=None if head.has_header else len(head.names),
    )
    crossing = Crossing(schema, found.left_out, head.where)
    learning = crossing.learning(options)
    learning = _defaults(schema, target, weights, learning, head.is_whole) | learning
    if target.positive is not None:
        learning.pop("oaa", None)
    targets.describe(target)
    offset = _offset(target, weights, Hyperparameters(**learning))
    schema = replace(crossing.schema, offset=offset)
    return Recipe(schema, _with_learning(options, learning, schema))


def _defaults(
    schema: Schema,
    target: targets.Target,
    weights: np.ndarray,
    given: dict[str, Any],
    is_short: bool,
) -> dict[str, Any]:
    count = len(schema.classes)
    loss = given.get("loss_function", "logistic" if count else "squared")
    defaults: dict[str, Any] = {"loss_function": loss}
    if count > 2:
        defaults["oaa"] = count
    elif loss in ("logistic", "poisson"):
        defaults["link"] = loss
    largest: dict[str, Any] = defaults | given | {"bit_precision": MAX_BITS}
    slots = Hyperparameters(**largest).feature_slots
    bits = (SHORT_BITS if is_short else LONG_BITS) + bits_for(slots)
    bits += 2 if given.get("interactions") else 0
    defaults["bit_precision"] = max(min(bits, MOST_BITS), bits_for(slots) + 8)
    if any(name in given for name in ("sgd", "ftrl", "coin", *Modes._fields)):
        return defaults
    width = sum(FULL_RATE_COLUMNS if column.kind == "text" else 1 for column in schema.columns)
    rate = (SEVERAL_CLASSES_RATE if count > 2 else RATE) * min(width / FULL_RATE_COLUMNS, 1) ** 0.25
    if count:
        rare = sum(column.many and column.kind == "category" for column in schema.columns)
        row_gradients = (count - 1) / count**2
        defaults["initial_t"] = row_gradients * min(max(rare / 2, 1), MAX_FIRST_ROWS)
    elif loss != "poisson":
        values = target.known.values.astype(np.float32).astype(np.float64)
        rate *= math.sqrt(np.cov(values, aweights=weights, bias=True)) / 2
    return defaults | {"learning_rate": float(f"{rate:.3g}")}


def _offset(target: targets.Target, weights: np.ndarray, hyperparameters: Hyperparameters) -> float:
    """Return the best constant score for the sample."""
    values = target.known.values
    loss = hyperparameters.loss_function
    if hyperparameters.coin or (target.classes and loss != "logistic"):
        return 0.0
    if target.positive is not None:
        hits = weights[values == target.positive].sum()
        offset = math.log((hits + 1) / (weights.sum() - hits + 1))
    elif target.classes:
        offset = -math.log(len(target.classes) - 1)
    elif loss == "quantile":
        tau = hyperparameters.quantile_tau
        offset = np.quantile(values, tau, method="inverted_cdf", weights=weights)
    else:
        offset = np.average(values.astype(np.float32), weights=weights)
        offset = math.log(max(offset, 1 / len(values))) if loss == "poisson" else offset
    return float(np.float32(offset))


def _with_learning(options: Options, learning: dict[str, Any], schema: Schema) -> Options:
    probabilities = options.probabilities or not options.hogwild
    has_several = len(schema.classes) > 2
    return dataclasses.replace(
        options,
        learning=learning,
        quadratic=(),
        cubic=(),
        indexing=1 if has_several else None,
        probabilities=has_several and probabilities,
    )


def continued_recipe(schema: Schema, options: Options, read_options: ReadOptions) -> Recipe:
    """Return how to go on with a model. Flags may leave out its columns, but not change them."""
    where = str(options.initial_regressor)
    _check_unchanged(schema, read_options, where)
    left_out = {}
    for column in schema.columns:
        if _is_listed(column.name, read_options.drop):
            left_out[column.name] = DROPPED
        elif read_options.keep and not _is_listed(column.name, read_options.keep):
            left_out[column.name] = NOT_KEPT
    if not (columns := [column for column in schema.columns if column.name not in left_out]):
        raise InputError(f"the flags leave out every column of {where}")
    schema = replace(schema, columns=tuple(columns))
    if read_options.target:
        schema = replace(schema, target=replace(schema.target, name=read_options.target))
    if read_options.weight:
        weight = replace(schema.weight or schema.target, name=read_options.weight, kind="number")
        schema = replace(schema, weight=weight)
    crossing = Crossing(schema, left_out, where)
    learning = crossing.learning(options)
    if schema.positive is not None and learning.get("oaa") == 2:
        del learning["oaa"]
    return Recipe(crossing.schema, _with_learning(options, learning, schema))


def _is_listed(name: str, names: str | None) -> bool:
    """Return whether a flag's list has a column. It may also have some that the model lacks."""
    listed = [folded(own) for own in (names or "").split(",")]
    parts = [folded(own) for own in name.split(",")]
    is_under = any(folded(name).startswith(f"{own}.") for own in listed)
    return is_under or any(listed[n : n + len(parts)] == parts for n in range(len(listed)))


def _check_unchanged(schema: Schema, read_options: ReadOptions, where: str) -> None:
    for flag, kind in (("categorical", "category"), ("numeric", "number"), ("text", "text")):
        for column in schema.columns:
            if column.kind != kind and _is_listed(column.name, getattr(read_options, flag)):
                raise InputError(
                    f"--{flag} names {column.name!r}, but {where} has it as a {column.kind}"
                )
    if read_options.target_kind not in (None, "classes" if schema.classes else "numbers"):
        learned = "classes" if schema.classes else "a number"
        raise InputError(
            f"{where} has learned {learned}, which --task or --loss_function would change"
        )
    positive = None if schema.positive is None else folded(str(schema.classes[schema.positive]))
    if read_options.positive and folded(read_options.positive) != positive:
        raise InputError(f"--positive is {read_options.positive}, but {where} was made otherwise")
