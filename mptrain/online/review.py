"""Follows the first pass over a file, and refuses the run if its lines make no sense."""

import logging
from typing import Any

from mptrain.errors import InputError
from mptrain.online import vetting
from mptrain.online.diagnostics import Warnings, describe, has_long_runs
from mptrain.online.io.data import Data
from mptrain.online.layout import EventCode
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.options import Options
from mptrain.online.vetting import EARLY_LINES, GO_ON

log = logging.getLogger("mptrain")


def _refusal(code: EventCode, totals: Any, warnings: Warnings) -> InputError:
    first = warnings.first.get(code) or describe(code, "a token", outcome=False)
    count = int(totals.event_counts[code])
    others = f" ({count:,} such lines)" if count > 1 else ""
    return InputError(f"{first}{others}. Correct the file, or {GO_ON}")


def check_lines(totals: Any, warnings: Warnings, options: Options) -> None:
    """Refuse the lines so far if misread ones are common, and name the first of those."""
    if code := vetting.common_fault(totals, options):
        raise _refusal(code, totals, warnings)


def check_early(totals: Any, warnings: Warnings, options: Options) -> None:
    """Stop a long run soon if most lines are misread, and release its warnings if few are.

    The workers may be ahead of the events that `warnings` has had.
    """
    if totals.examples < EARLY_LINES:
        return
    code = vetting.common_fault(totals, options)
    if not code:
        warnings.release()
    elif code in warnings.first and 2 * totals.event_counts[code] > totals.examples:
        raise _refusal(code, totals, warnings)


def check_labels(
    totals: Any, hyperparameters: Hyperparameters, options: Options, data: Data
) -> None:
    """Refuse a whole training file whose labels are ambiguous, or sorted so as to spoil a model."""
    if not options.lenient and (fault := vetting.label_fault(totals, hyperparameters)):
        raise InputError(f"{data.name} {fault}; or {GO_ON}")
    if not has_long_runs(totals):
        return
    cause = (
        f"{data.name} has long runs of one label, so the model favours the last labels and the "
        f"reported loss is too low: {data.how_to_shuffle}"
    )
    spoils_model = options.model_files and vetting.is_sorted_by_class(totals, hyperparameters)
    if spoils_model and not options.lenient:
        raise InputError(f"{cause}, or {GO_ON}")
    log.warning(f"warning: {cause}")


def warn_if_featureless(totals: Any, hyperparameters: Hyperparameters, name: str) -> None:
    constants = 0 if hyperparameters.noconstant else totals.examples
    if totals.examples and totals.features <= constants:
        log.warning(f"warning: no line of {name} has a feature in use, so the model is a constant")
