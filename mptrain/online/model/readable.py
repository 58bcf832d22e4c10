"""Models as text, in the form of Vowpal Wabbit's --readable_model, both ways."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from mptrain.errors import InputError
from mptrain.online.io.outputs import ReaderGone, open_sink
from mptrain.online.layout import UNDECIDED, WEIGHT
from mptrain.online.model.hyperparameters import HYPERPARAMETER_NAMES, Hyperparameters
from mptrain.online.model.state import Model, ModelMaker
from mptrain.online.model.wording import FLOAT32_LIMIT, escape_namespaces
from mptrain.online.options import parse_options
from mptrain.version import VERSION

COUNTERS = {"t": "time", "l1_state": "gravity", "l2_state": "contraction"}
BANDIT_COUNTERS = {
    "rounds": "cb squarecb adf storing example counter:  =",
    "events": "event_sum",
    "actions": "action_sum",
}
# In place of a checksum, this marks a text whose options have the loss. Vowpal Wabbit's lack it.
LOSS_KNOWN = "0"
MAX_LINE = 2**24


def is_readable_model(path: str) -> bool:
    """Return whether a model file is text. A byte order mark or empty lines may come first."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return b"Version" in file.read(10)
    except OSError:
        return False


def write_readable(
    model: Model, path: str, predict_only: bool, names: Mapping[int, bytes] | None = None
) -> None:
    hyperparameters = model.hyperparameters
    state = model.state
    elsewhere = ("bit_precision", "ngram", "initial_t")
    flags = hyperparameters.as_flags(n for n in HYPERPARAMETER_NAMES if n not in elsewhere)
    if state.first_class != UNDECIDED:
        flags += f" --indexing {state.first_class}"
    header = [
        f"Version {VERSION}",
        "Id ",
        f"Min label:{state.low:g}",
        f"Max label:{state.high:g}",
        f"bits:{hyperparameters.bit_precision}",
        "lda:0",
        f"{len(hyperparameters.ngram)} ngram:"
        + "".join(f"{escape_namespaces(n)} " for n in hyperparameters.ngram),
        "0 skip:",
        f"options: {flags}".rstrip(),
        f"Checksum: {LOSS_KNOWN if model.knows_loss else 1}",
        *(f"{BANDIT_COUNTERS[name]} {state[name]}" for name in hyperparameters.bandit_counts),
        ":0" if predict_only else ":1",
    ]
    if not predict_only:
        norms, weight = model.normalizers[0]
        header += [f"initial_t {hyperparameters.first_time:g}", f"norm normalizer {norms:.9g}"]
        header += [f"total_weight {weight:.9g}"]
        header += [f"{label} {state[name]:.9g}" for label, name in COUNTERS.items()]
    columns = [WEIGHT] if predict_only else hyperparameters.columns
    pattern = b"%d:" + b" ".join([b"%g"] * len(columns)) + b"\n"
    blocks = model.rows(predict_only)
    with suppress(ReaderGone), open_sink(path) as sink:
        sink.write("\n".join([*header, ""]).encode())
        for slots, rows in blocks:
            lines = []
            for slot, row in zip(slots.tolist(), rows[:, columns].tolist(), strict=True):
                name = names[slot] + b":" if names and slot in names else b""
                lines.append(name + pattern % (slot, *row))
            sink.write(*lines)
    for _ in blocks:  # The ranks of a split table send all of theirs, even if no one reads them.
        pass


def _number(text: str) -> float:
    if not abs(number := float(text)) <= FLOAT32_LIMIT:
        raise ValueError(f"{text.strip()} is not a finite weight")
    return number


def _read(lines: Iterator[str], make: ModelMaker) -> Model:
    header = {}
    counts = {}
    for line in lines:
        label, _, count = line.rpartition(" ")
        counts[label] = count
        key, _, value = line.partition(":")
        header[key.lstrip("0123456789 ")] = value.strip()
        if line.startswith(":"):
            break
    if header.get("lda", "0") != "0" or header.get("skip"):
        raise InputError("the model uses --lda or --skips, which mptrain online does not have")
    ngrams = [word for length in header["ngram"].split() for word in ("--ngram", length)]
    words = ["-b", header["bits"], *ngrams, *header["options"].split()]
    if "-h" in words or "--help" in words:
        raise ValueError("--help is no option of a model")
    options = parse_options(words)
    stored = options.learning
    counters = {}
    first_row = []
    for line in lines:
        if ":" in line.replace("::", ""):
            first_row = [line]
            break
        label, _, value = line.rpartition(" ")
        counters[label] = value
    if "initial_t" in counters:
        stored["initial_t"] = _number(counters["initial_t"])
    hyperparameters = Hyperparameters(**stored)
    model = make(hyperparameters)
    model.knows_loss = "loss_function" in stored or header.get("Checksum") == LOSS_KNOWN
    model.knows_loss |= hyperparameters.regresses_costs
    for name in hyperparameters.bandit_counts:
        if not 0 <= (events := int(counts.get(BANDIT_COUNTERS[name], 0))) < 2**62:
            raise ValueError(f"{events} is no count of events")
        model.state[name] = events
    model.state.low = _number(header["Min label"])
    model.state.high = _number(header["Max label"])
    if options.indexing is not None:
        model.state.first_class = options.indexing
    for label in COUNTERS.keys() & counters.keys():
        model.state[COUNTERS[label]] = _number(counters[label])
    if counters:
        # The text has the first class's normalizers alone; the others' are much the same.
        norms = _number(counters["norm normalizer"]), _number(counters.get("total_weight", "0"))
        model.normalizers[:] = norms if math.prod(norms) > 0 else 0
    columns = hyperparameters.columns
    for line in itertools.chain(first_row, lines):
        slot, values = line.rsplit(":", 2)[-2:]
        if not 0 <= int(slot) < model.slots:
            raise ValueError(f"slot {slot} is outside the table")
        for column, value in zip(columns, values.split(), strict=False):
            number = _number(value)
            if int(slot) in model.held:
                model.table[int(slot) - model.held.start, column] = number
    return model


def read_readable(path: str, make: ModelMaker) -> Model:
    number = 0

    def lines() -> Iterator[str]:
        nonlocal number
        while line := file.readline(MAX_LINE):
            number += 1
            if line.strip():
                yield line.strip()

    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        try:
            return _read(lines(), make)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except KeyError as error:
            raise InputError(f"{path} lacks the line {error} of a readable model") from None
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {str(error)[:200]}") from None
