"""The file of a run's validation results, sample by sample."""

import json
from pathlib import Path

import numpy as np
import safetensors

from mptrain.errors import InputError
from mptrain.inference.scored import Scored
from mptrain.net.model import check_format
from mptrain.net.tensor_file import verify_checksum, write_tensors
from mptrain.runs.ownership import HELD_OUT, HELD_OUT_KEY
from mptrain.runtime.files import write_whole

FORMAT = 1
ARRAYS = ("rows", "units", "errors", "losses", "weights", "predictions", "targets")


def write_held_out(path: Path, scored: Scored) -> None:
    arrays = {name: getattr(scored, name) for name in ARRAYS}
    tensors = {name: values for name, values in arrays.items() if values is not None}
    if scored.names:
        encoded = json.dumps(list(scored.names)).encode()
        tensors["names"] = np.frombuffer(encoded, np.uint8)
    facts = json.dumps({"format": FORMAT, "is_rmse": scored.is_rmse})
    with write_whole(path) as file:
        write_tensors(file, tensors, {HELD_OUT_KEY: facts})


def read_held_out(folder: Path) -> Scored | None:
    """The results of the run in a folder, or None if it has kept none."""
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
        return Scored(**tensors, is_rmse=facts["is_rmse"], names=names)
    except InputError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read {path}: it is damaged ({error})") from None
