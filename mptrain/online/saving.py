"""Writes a run's model in each form that the flags ask for."""

from collections.abc import Mapping

from mptrain.online.io.paths import has_content
from mptrain.online.model.readable import write_readable
from mptrain.online.model.state import Model
from mptrain.online.model.storage import save_model
from mptrain.online.model.vw_binary import write_vw_model
from mptrain.online.options import Options
from mptrain.runtime.guard import identity


def may_save_unlearned(options: Options, examples: float) -> bool:
    """Return whether a run that has learned nothing may still write its model.

    A conversion may. A run that was given no line may too, if it replaces no other model.
    """
    start = options.initial_regressor
    if start and (options.testonly or options.has_no_data):
        return True
    if examples or not (start or options.has_no_data):
        return False
    return all(
        not has_content(path) or (start and identity(path) == identity(start))
        for path in options.model_files.values()
    )


def save_as_asked(model: Model, options: Options, names: Mapping[int, bytes]) -> None:
    """Write the model to the files that the flags name. `names` is for `--invert_hash`."""
    predict_only = options.predict_only_model
    if options.final_regressor:
        save_model(model, options.final_regressor, predict_only)
    if options.vw_model:
        write_vw_model(model, options.vw_model, predict_only)
    if options.readable_model:
        write_readable(model, options.readable_model, predict_only)
    if options.invert_hash:
        write_readable(model, options.invert_hash, predict_only, names)
