import numpy as np
import pytest
from sklearn import metrics

from mptrain.data.samples import positive_of
from mptrain.inference.metrics import Classified, class_scores, decisions, per_class, ranking


@pytest.mark.parametrize("seed", range(10))
def test_ranking_agrees_with_scikit_learn_through_ties(seed):
    random = np.random.default_rng(seed)
    truths = random.integers(3, size=60)
    counts = random.integers(1, 4, (60, 3)) + np.eye(3)[truths]
    chances = counts / counts.sum(1, keepdims=True)
    hits = np.eye(3)[truths]
    results = Classified(None, chances, truths)
    scores = (metrics.roc_auc_score, metrics.average_precision_score)
    assert ranking(results, None) == pytest.approx([score(hits, chances) for score in scores])
    assert ranking(results, 1) == pytest.approx([s(hits[:, 1], chances[:, 1]) for s in scores])
    assert (class_scores(chances, truths, 1).errors == (chances.argmax(1) != truths)).all()


def test_what_cannot_be_measured_is_unknown():
    zeros = np.zeros(2, int)
    assert ranking(Classified(None, np.eye(2), zeros), 1) == (None, None)
    assert per_class("ab", zeros, zeros)["b"] == {"precision": None, "recall": None, "samples": 0}


def test_below_the_threshold_the_likeliest_other_class_wins():
    chances = np.array([[0.5, 0.2, 0.3], [0.7, 0.2, 0.1]])
    assert decisions(chances, 0, 0.7).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("classes", "positive"),
    [((0, 1), 1), ((-1, 1), 1), (("No", "Yes"), 1), (("fraud", "ok"), 0), ((0, 1, 2), None)],
)
def test_the_positive_class_is_a_yes_or_else_the_rarer(classes, positive):
    assert positive_of(classes, np.array([0, 1, 1, 1])) == positive
