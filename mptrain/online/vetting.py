"""Decides when lines are refused, so that no useless model is saved and none is lost.

A run on a file goes on past a few bad lines, as Vowpal Wabbit does, and stops if they are common.
The daemon and `OnlineLearner` never see all of their lines, so they refuse each on its own.
"""

from typing import Any

from mptrain.online.layout import MALFORMED, MAX_REPEATS, EventCode, event_mask
from mptrain.online.model.hyperparameters import Hyperparameters
from mptrain.online.model.state import Model
from mptrain.online.options import Options

COMMON_SHARE = 0.01
# If most of this many lines are bad, a run stops without reading the rest.
EARLY_LINES = 1000
# After these events a line has lost features, so even its prediction is wrong.
LOST_FEATURES = (EventCode.NO_BAR, EventCode.JUNK, EventCode.CARRIAGE_RETURN)
# After these, a line's label is lost or is not the one that was meant.
LOST_LABEL = (
    EventCode.LABEL_BEFORE_TAB,
    EventCode.TEXT_AS_LABEL,
    EventCode.LABEL_JUNK,
    EventCode.LONG_HEADER,
    EventCode.ODD_LABEL,
    EventCode.UNKNOWN_CLASS,
    EventCode.NEGATIVE_IMPORTANCE,
    EventCode.HUGE,
    EventCode.HIGH_PROBABILITY,
)
# An event with one of these is refused on its own: a log that has one is damaged or cut.
COST_FAULTS = (
    EventCode.BAD_COST,
    EventCode.COST_AS_TAG,
    EventCode.CUT_LINE,
    EventCode.NO_PROBABILITY,
    EventCode.TWO_COSTS,
    EventCode.BAD_ACTION,
    EventCode.STRAY_SHARED,
    EventCode.NO_ACTIONS,
    EventCode.SOME_COSTS,
)
UNREAD_LABEL = (EventCode.TEXT_AS_LABEL, EventCode.LABEL_JUNK)
# A tag that is a number is a fault only where a label is expected.
NUMERIC_TAGS = (EventCode.CLASS_AS_TAG, EventCode.LABEL_AS_TAG)
GO_ON = "give --lenient to go on regardless"


def expects_labels(options: Options) -> bool:
    """Return whether a run is there to learn, and not only to predict."""
    if options.testonly or (options.active and not options.simulation):
        return False
    return bool(options.model_files) or not options.initial_regressor


def refused_events(model: Model, options: Options, training: bool, *more: EventCode) -> int:
    """Return the set of events for which a single line is refused. `--lenient` drops most."""
    mask = 0 if options.lenient else event_mask(*more, *COST_FAULTS)
    if options.strict_parse:
        mask |= MALFORMED
    if training and not model.knows_loss:
        mask |= event_mask(EventCode.UNKNOWN_LOSS)
    return mask


def _is_common(count: int, lines: float) -> bool:
    is_majority = 2 * count > lines
    is_frequent = count > max(MAX_REPEATS, COMMON_SHARE * lines)
    return count > 0 and (is_majority or is_frequent)


def common_fault(totals: Any, options: Options) -> EventCode | None:
    """Return the commonest event, if so many lines were misread that the result is spoiled."""
    if options.lenient:
        return None
    codes = list(LOST_FEATURES)
    if not options.testonly:
        codes += LOST_LABEL
    if expects_labels(options):
        codes += NUMERIC_TAGS
    counts = {code: int(totals.event_counts[code]) for code in codes}
    # Lines that never had a label, such as a bandit's other actions, do not make up for lost ones.
    lost_labels = sum(counts[code] for code in UNREAD_LABEL) if expects_labels(options) else 0
    are_most_lost = lost_labels > max(1, (totals.examples - totals.unlabeled) / 2)
    if not (are_most_lost or _is_common(sum(counts.values()), totals.examples)):
        return None
    return max(counts, key=counts.__getitem__)


def label_fault(totals: Any, hyperparameters: Hyperparameters) -> str | None:
    """Return what is ambiguous about the labels of a logistic or hinge loss, if anything is."""
    loss = hyperparameters.loss_function
    if hyperparameters.oaa or loss not in ("logistic", "hinge"):
        return None
    if _is_common(min(totals.zero_labels, totals.negative_labels), totals.examples):
        return (
            f"has both 0 and negative labels, but the {loss} loss has one negative class: "
            "use -1 and 1, or 0 and 1, or --oaa for more classes"
        )
    if not totals.negative_labels and _is_common(totals.fraction_labels, totals.examples):
        return (
            f"has labels between 0 and 1, but those of the {loss} loss run from -1 to 1: "
            "write a probability p as 2p-1"
        )
    return None


def is_sorted_by_class(totals: Any, hyperparameters: Hyperparameters) -> bool:
    """Return whether each class came in a single run of lines."""
    has_classes = hyperparameters.oaa or totals.labels == 2
    return bool(has_classes and totals.label_changes <= (hyperparameters.oaa or 2) + 1)
