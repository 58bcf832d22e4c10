"""Writes a run's model in each form that the flags ask for."""

import logging
import os
from collections.abc import Mapping

from mptrain.errors import InputError
from mptrain.online.io.data import Data
from mptrain.online.io.paths import prepare_outputs
from mptrain.online.model.readable import write_readable
from mptrain.online.model.state import Model
from mptrain.online.model.storage import save_model
from mptrain.online.model.vw_binary import write_vw_model
from mptrain.online.options import Options

log = logging.getLogger("mptrain")


def save_as_asked(
    model: Model, options: Options, data: Data, names: Mapping[int, bytes], tag: bytes, place: str
) -> None:
    """Write the model where the flags say, or to NAME for the tag `save_NAME`.

    `place` names the line with the tag, if there is one.
    """
    predict_only = options.predict_only_model
    if tag.startswith(b"save_") and (name := os.fsdecode(tag.removeprefix(b"save_"))):
        if "\0" in name:
            raise InputError(f"{place}: {name!r} is no file name")
        prepare_outputs(options, data, saves=True, tagged=name)
        save_model(model, name, predict_only)
        return
    if options.final_regressor:
        save_model(model, options.final_regressor, predict_only)
    elif tag and not options.vw_model:
        log.warning(f"warning: {place}: save needs -f")
    if options.vw_model:
        write_vw_model(model, options.vw_model, predict_only)
    if options.readable_model:
        write_readable(model, options.readable_model, predict_only)
    if options.invert_hash:
        write_readable(model, options.invert_hash, predict_only, names)
