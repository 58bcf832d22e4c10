"""The file of a run's validation results, sample by sample."""

import json
from pathlib import Path

import msgspec
import numpy as np
import safetensors

from mptrain.engines.engine import Scores
from mptrain.errors import InputError
from mptrain.inference.scored import Scored
from mptrain.inference.summary import NO_OPTIMISM, Optimism
from mptrain.net.model import check_format
from mptrain.net.tensor_file import verify_checksum, write_tensors
from mptrain.runs.ownership import HELD_OUT, HELD_OUT_KEY
from mptrain.runtime.files import write_whole

FORMAT = 1
ARRAYS = ("rows", "units", "errors", "losses", "weights", "predictions", "targets")


def write_held_out(path: Path, scored: Scored, optimism: Optimism = NO_OPTIMISM) -> None:
    arrays = {name: getattr(scored, name) for name in ARRAYS}
    tensors = {name: values for name, values in arrays.items() if values is not None}
    if scored.trivial:
        tensors |= {
            "trivial_losses": scored.trivial.losses,
            "trivial_errors": scored.trivial.errors,
        }
    if scored.names:
        encoded = json.dumps(list(scored.names)).encode()
        tensors["names"] = np.frombuffer(encoded, np.uint8)
    facts = json.dumps({"format": FORMAT, "is_rmse": scored.is_rmse, "optimism": optimism})
    with write_whole(path) as file:
        write_tensors(file, tensors, {HELD_OUT_KEY: facts})


def read_held_out(folder: Path) -> Scored | None:
    """The results of the run in a folder, or None if it has kept none."""
    stored = read_validation(folder)
    return stored[0] if stored else None


def read_validation(folder: Path) -> tuple[Scored, Optimism] | None:
    """Those results, and what the run's choices have taken off their scores."""
    path = folder / HELD_OUT
    if not path.is_file():
        return None
    try:
        with safetensors.safe_open(path, "np") as stored:
            verify_checksum(path)
            facts = json.loads(stored.metadata()[HELD_OUT_KEY])
            keys = stored.keys()
            tensors = {name: stored.get_tensor(name) for name in keys}
        check_format(facts["format"], FORMAT, str(path))
        names = json.loads(tensors.pop("names").tobytes()) if "names" in tensors else None
        trivial = None
        if "trivial_losses" in tensors:
            trivial = Scores(tensors.pop("trivial_losses"), tensors.pop("trivial_errors"))
        scored = Scored(**tensors, is_rmse=facts["is_rmse"], names=names, trivial=trivial)
        return scored, msgspec.convert(facts.get("optimism", ()), Optimism)
    except InputError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read {path}: it is damaged ({error})") from None
