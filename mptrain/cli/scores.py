"""How `train` and `eval` show their scores: each on one line, with what helps to judge it."""

import logging
from collections.abc import Mapping
from typing import Any

from mptrain.cli.common import print_result, shown
from mptrain.inference.trivial import PREFIX as TRIVIAL

# The prefixes of the scores on samples that the model has not learnt, in the order shown.
PARTS = ("val_", "test_", "cv_")
# Only programs need these.
UNSHOWN = ("val_rows", "split", "beats_trivial", "val_beats_trivial", "test_beats_trivial")

log = logging.getLogger("mptrain")


def print_scores(facts: Mapping[str, Any], as_json: bool, is_rmse: bool = False) -> None:
    """Prints a result, and says so if the model is not clearly better than the trivial one."""
    print_result(facts if as_json else _for_people(facts, is_rmse), as_json)
    if facts.get("beats_trivial") is not False:
        return
    data = "this data"
    if "val_beats_trivial" in facts or "test_beats_trivial" in facts:
        data = "the test data" if "test_beats_trivial" in facts else "the validation data"
    sentence = (
        f"On {data}, the model is not clearly better than the trivial one, which ignores its input."
    )
    if as_json:
        log.warning(sentence)
    else:
        print(f"\n{sentence}")


def _for_people(facts: Mapping[str, Any], is_rmse: bool) -> dict[str, Any]:
    """The facts with the held-out scores first, and all that is known of each in one text."""
    known = {key: value for key, value in facts.items() if value is not None and key not in UNSHOWN}
    _join_members(known)
    lines: dict[str, list[str]] = {}
    for key in list(known):
        if key not in known or TRIVIAL in key:
            continue
        part = next((own for own in PARTS if key.startswith(own)), "")
        low, high, deviation = (known.pop(f"{key}_{end}", None) for end in ("low", "high", "std"))
        trivial = known.pop(part + TRIVIAL + key.removeprefix(part), None)
        spread = "" if deviation is None else f"deviation over the folds {_rounded(deviation)}"
        if low is not None and high is not None:
            spread = f"95% interval {_rounded(low)} to {_rounded(high)}"
        score = shown(known[key]) + (" (RMSE)" if is_rmse and key == "error" else "")
        lines[key] = [score, spread, "" if trivial is None else f"trivial {shown(trivial)}"]
    judged = [cells for cells in lines.values() if any(cells[1:])]
    widths = [max(map(len, column)) for column in zip(*judged, strict=True)] or [0, 0, 0]
    return {
        key: "  ".join(map(str.ljust, lines[key], widths)).rstrip()
        for key in sorted(lines, key=_place)
    }


def _join_members(known: dict[str, Any]) -> None:
    """Gives the families of a blend one line, in place of each one's weight, error and loss."""
    texts = []
    for family in [key.removesuffix("_weight") for key in known if key.endswith("_weight")]:
        weight, _, loss = (known.pop(f"{family}_{part}") for part in ("weight", "error", "loss"))
        texts.append(f"{family} {weight:.0%} (loss {_rounded(loss)})")
    if texts:
        known["blend"] = ", ".join(texts)
        # Only the networks train in blocks, and the blend may not even have them.
        for key in [key for key in known if key.startswith("train_")]:
            known[f"networks_{key}"] = known.pop(key)


def _place(key: str) -> int:
    firsts = (*PARTS, "blend", "split_reason")
    return next((place for place, own in enumerate(firsts) if key.startswith(own)), len(firsts))


def _rounded(value: float) -> str:
    """To four digits, but with no exponent on a number of ordinary size."""
    return shown(float(f"{value:.4g}"))
