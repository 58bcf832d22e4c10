"""The choice of a threshold, on drawn probabilities."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

from mptrain.errors import InputError
from mptrain.inference.scored import Scored
from mptrain.tasks.supervised import thresholds
from mptrain.tasks.supervised.thresholds import Aim, HeldOut


def drawn(seed, count, gap=2.0, share=0.03, rare=1):
    random = np.random.default_rng(seed)
    is_rare = random.random(count) < share
    scores = random.normal(size=count) + gap * is_rare
    chances = 1 / (1 + np.exp(-(2 * scores - 2 + np.log(share / (1 - share)))))
    both = np.stack([1 - chances, chances], 1).astype(np.float32)
    rows = np.arange(count)
    zeros = np.zeros(count, np.float32)
    truths = np.where(is_rare, rare, 1 - rare)
    return Scored(rows, rows, zeros, zeros, False, None, both if rare else both[:, ::-1], truths)


def verdicts(scored, threshold):
    return (scored.predictions[:, 1] >= threshold).astype(int)


@pytest.mark.parametrize("rare", [0, 1])
def test_the_threshold_is_nearly_the_best_for_new_samples(rare):
    new = drawn(99, 100_000, rare=rare)
    found = []
    for seed in range(10):
        held = HeldOut.of(drawn(seed, 2000, rare=rare), 1)
        threshold = thresholds.with_threshold(held, Aim(1, rare)).threshold
        found.append(f1_score(new.targets, verdicts(new, threshold), pos_label=rare))
    # For calibrated probabilities, the best threshold is half of the best F1.
    best = f1_score(new.targets, verdicts(new, 0.22 if rare else 0.78), pos_label=rare)
    assert np.mean(found) > best - 0.015


def test_separate_classes_are_cut_in_the_middle():
    scored = drawn(0, 500, gap=12)
    threshold = thresholds.with_threshold(HeldOut.of(scored, 1), Aim(1, 1)).threshold
    assert (verdicts(scored, threshold) == scored.targets).all()
    new = drawn(1, 20_000, gap=12)
    assert (verdicts(new, threshold) == new.targets).all()


def test_cross_fitting_takes_the_flattery_away():
    new = drawn(99, 50_000, gap=1.2)
    gaps = []
    for seed in range(40):
        scored = drawn(seed, 600, gap=1.2)
        threshold = thresholds.with_threshold(HeldOut.of(scored, 1), Aim(1, 1)).threshold
        truth = f1_score(new.targets, verdicts(new, threshold))
        crossed = f1_score(scored.targets, thresholds.cross_fitted(scored, Aim(1, 1)))
        gaps.append(
            (f1_score(scored.targets, verdicts(scored, threshold)) - truth, crossed - truth)
        )
    plain, crossed = np.mean(gaps, 0)
    assert plain > 0.03 and crossed < 0.02


@pytest.mark.parametrize("rare", [0, 1])
def test_a_recall_or_a_precision_is_met_by_weight(rare):
    scored = drawn(0, 20_000, rare=rare)
    scored.weights = np.random.default_rng(0).integers(0, 4, len(scored)).astype(float)
    curve = thresholds.curve_of(HeldOut.of(scored, 1), Aim(1, rare))
    assert len(curve.cuts) < 210
    options = {"pos_label": rare, "sample_weight": scored.weights}
    for wanted in (0.4, 0.7):
        chosen = verdicts(scored, curve.threshold_meeting(wanted, None))
        assert wanted <= recall_score(scored.targets, chosen, **options) < wanted + 0.05
        chosen = verdicts(scored, curve.threshold_meeting(None, wanted))
        assert wanted <= precision_score(scored.targets, chosen, **options) < wanted + 0.05
    chosen = verdicts(scored, curve.threshold_meeting(1.0, None))
    assert recall_score(scored.targets, chosen, **options) == 1


def test_chance_is_told_from_skill_and_meets_no_high_precision():
    blind = [HeldOut.of(drawn(seed, 1000, gap=0), 1) for seed in range(40)]
    assert sum(held.ranks_better_than_chance(1) for held in blind) <= 3
    assert HeldOut.of(drawn(0, 1000, gap=1), 1).ranks_better_than_chance(1)
    with pytest.raises(InputError, match=r"cannot be met: the most .* is 0\."):
        thresholds.with_threshold(blind[0], Aim(1, 1, precision=0.9))
