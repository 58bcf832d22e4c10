"""Binary models of Vowpal Wabbit 9, both ways: a header, the learner's state, then the slots."""

import dataclasses
import math
import os
import re
from typing import Any, BinaryIO

import numpy as np

from mptrain.errors import InputError, RunError
from mptrain.online.layout import WEIGHT
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.model.low_rank import DROPOUT_SEED
from mptrain.online.model.state import BLOCK, Model, ModelMaker
from mptrain.online.model.vw_header import START, Header, encode_header, read_exactly, read_header
from mptrain.online.model.vw_options import options_text, read_options
from mptrain.online.model.wording import FLOAT32_LIMIT
from mptrain.runtime.files import write_whole

# Types and offsets. The gaps have the totals of Vowpal Wabbit's report, which starts anew anyway.
STATE_FIELDS: Any = {
    "initial_t": ("<f4", 0),
    "norms": ("<f8", 4),
    "time": ("<f8", 12),
    "next_row": ("<f4", 36),
    "low": ("<f4", 40),
    "high": ("<f4", 44),
    "weight": ("<f8", 88),
    "gravity": ("<f8", 112),
    "contraction": ("<f8", 120),
}
STATE = np.dtype(STATE_FIELDS)
SHARED_STATE = ("time", "low", "high", "gravity", "contraction")
# From here on a slot's number takes eight bytes.
LONG_SLOT_BITS = 31


def is_vw_model(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return bool(re.match(START, file.read(16)))
    except OSError:
        return False


def _record(bits: int, columns: list[int]) -> np.dtype:
    slot = "<u8" if bits >= LONG_SLOT_BITS else "<u4"
    return np.dtype([("slot", slot), ("row", "<f4", (len(columns),))])


def write_vw_model(model: Model, path: str, predict_only: bool) -> None:
    hyperparameters = model.hyperparameters
    state = np.zeros((), STATE)
    with np.errstate(over="ignore"):
        for name in SHARED_STATE:
            state[name] = model.state[name]
    state["initial_t"] = hyperparameters.first_time
    state["norms"], state["weight"] = model.normalizers[0]
    state["next_row"] = 1
    if not all(map(math.isfinite, state.item())):
        raise RunError("the model's state is not finite, so it was not saved")
    bits = hyperparameters.bit_precision
    ngrams = [text.encode("latin-1") for text in hyperparameters.ngram]
    options = options_text(hyperparameters, model.state.first_class, not predict_only)
    header = Header(model.state.low, model.state.high, bits, ngrams, options)
    columns = [WEIGHT] if predict_only else hyperparameters.columns
    # Vowpal Wabbit fills a slot that is left out with zeros, whatever --initial_t was.
    with_blanks = not predict_only and bool(model.blank.any())
    counts = [model.state[name] for name in hyperparameters.bandit_counts]
    with write_whole(path) as file:
        file.write(encode_header(header))
        file.write(np.array(counts, "<u8").tobytes())
        file.write(b"\0" if predict_only else b"\1" + state.tobytes())
        for slots, rows in model.rows(predict_only, with_blanks):
            records = np.empty(len(slots), _record(bits, columns))
            records["slot"] = slots
            records["row"] = rows[:, columns]
            file.write(records.tobytes())


def _read_rows(file: BinaryIO, model: Model, columns: list[int]) -> None:
    """Store the file's slots. Under `--sparse_weights`, Vowpal Wabbit writes them in any order."""
    record = _record(model.hyperparameters.bit_precision, columns)
    seen = np.zeros(-(-model.slots // 8), np.uint8)
    while content := file.read(BLOCK * record.itemsize):
        if len(content) % record.itemsize:
            raise EOFError
        records = np.frombuffer(content, record)
        model.store(records["slot"], records["row"], columns)
        slots = np.sort(records["slot"], kind="stable")
        places = slots >> 3
        bits = (1 << (slots & 7)).astype(np.uint8)
        if (slots[1:] == slots[:-1]).any() or (seen[places] & bits).any():
            raise ValueError("it has a slot twice")
        np.bitwise_or.at(seen, places, bits)


def _read(file: BinaryIO, make: ModelMaker) -> Model:
    header = read_header(file)
    options = read_options(header.options, header.bits, header.ngrams)
    stored = Hyperparameters(**options.learning)
    values = {"low": header.low, "high": header.high}
    counts = {
        name: int.from_bytes(read_exactly(file, 8), "little") for name in stored.bandit_counts
    }
    resumable = read_exactly(file, 1)[0]
    if resumable > 1:
        raise ValueError("its weights do not follow its header")
    if resumable:
        state = np.frombuffer(read_exactly(file, STATE.itemsize), STATE)[0]
        values = dict(zip(STATE_FIELDS, state.item(), strict=True))
    finite = all(map(math.isfinite, values.values())) and sum(counts.values()) < 2**62
    if not finite or not -FLOAT32_LIMIT <= values["low"] <= values["high"] <= FLOAT32_LIMIT:
        raise ValueError("its state is out of range")
    if resumable and values["initial_t"] != stored.first_time:
        stored = dataclasses.replace(stored, initial_t=values["initial_t"])
    model = make(stored)
    model.knows_loss = stored.regresses_costs
    for name, count in counts.items():
        model.state[name] = count
    for name in values.keys() & SHARED_STATE:
        model.state[name] = values[name]
    if resumable:
        # The file has the first class's alone. As in Vowpal Wabbit, the others start anew.
        model.normalizers[0] = values["norms"], values["weight"]
    if options.indexing is not None:
        model.state.first_class = options.indexing
    if options.random_seed:
        model.state.random = options.random_seed | (DROPOUT_SEED if stored.lrqdropout else 0)
    _read_rows(file, model, stored.columns if resumable else [WEIGHT])
    return model


def read_vw_model(path: str, make: ModelMaker) -> Model:
    try:
        with open(path, "rb") as file:
            return _read(file, make)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except EOFError:
        raise InputError(f"{path} is cut short, or is damaged") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
