"""The screen of a table's columns, and the bounds of a number's unbent feature."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from mptrain.data.tables.columns import Column
from mptrain.data.tables.features.encode import encode_row, encode_rows
from mptrain.data.tables.features.fit import fit_features
from mptrain.data.tables.features.relevance import binned, relevance

ROWS = 2000


def column_of(values):
    if values.dtype.kind == "i":
        return Column("c", "category", categories=tuple(map(str, range(values.max() + 1))))
    return Column("x", "number", marked=bool(np.isnan(values).any()))


def features_of(*columns):
    rows = np.arange(len(columns[0]))
    return fit_features([column_of(own) for own in columns], columns, rows, None, False)


def screened(columns, targets):
    features = features_of(*columns)
    return relevance(binned(features, encode_rows(features, columns)), targets)


def noise(random):
    """Numbers, few categories, and many categories."""
    kinds = [random.integers(size, size=ROWS) for size in (2, 5, 12, 13, 40, 200) * 3]
    return [*random.lognormal(size=(22, ROWS)), *kinds]


@pytest.mark.parametrize("classifies", [False, True])
def test_every_kind_of_effect_is_told_from_noise(classifies):
    random = np.random.default_rng(0)
    trend, valley, left, right, gaps = random.normal(size=(5, ROWS))
    gaps[random.random(ROWS) < 0.3] = np.nan
    few = random.integers(4, size=ROWS)
    many = random.integers(30, size=ROWS)
    amounts = trend + abs(valley) + np.sign(left * right) + np.isnan(gaps) + few % 2 + many % 2
    amounts += random.normal(size=ROWS)
    targets = np.digitize(amounts, [1, 3]) if classifies else amounts[:, None]
    useful = [trend, valley, left, right, gaps, few, many]
    chances = screened([*useful, *noise(random)], targets).chances
    assert chances[:7].min() > 0.95
    assert np.median(chances[7:]) < 0.2 and np.count_nonzero(chances[7:] > 0.95) <= 2


def test_a_weak_column_is_found_beside_one_that_explains_nearly_all():
    random = np.random.default_rng(0)
    strong = random.integers(6, size=ROWS)
    weak = random.normal(size=ROWS)
    targets = 100 * strong + weak + random.normal(size=ROWS)
    assert screened([strong, weak, *noise(random)], targets[:, None]).chances[1] > 0.99


@pytest.mark.parametrize("spread", [0, 1])
def test_nothing_is_sure_to_explain_noise_or_a_constant(spread):
    random = np.random.default_rng(0)
    assert screened(noise(random), spread * random.normal(size=(ROWS, 1))).chances.max() < 0.9


def test_a_column_that_marks_one_of_many_classes_is_found():
    random = np.random.default_rng(0)
    classes = random.integers(30, size=ROWS)
    marks = [(classes == own) + random.normal(0, 0.1, ROWS) for own in range(30)]
    assert np.median(screened([*marks, *noise(random)], classes).chances[:30]) > 0.9


def test_a_categorys_effect_is_pearsons_statistic_beyond_chance():
    random = np.random.default_rng(0)
    kinds = random.integers(5, size=ROWS)
    classes = np.where(random.random(ROWS) < 0.3, kinds % 3, random.integers(3, size=ROWS))
    test = chi2_contingency(np.histogram2d(kinds, classes, (5, 3))[0])
    effects = screened([kinds, random.normal(size=ROWS)], classes).effects
    assert effects[0] == pytest.approx(test.statistic - test.dof)


def unbent(training, values):
    features = features_of(training)
    made = encode_rows(features, [np.array(values, float)])[:, features.layout.linear.start]
    alone = [encode_row(features, [float(value)])[features.layout.linear.start] for value in values]
    np.testing.assert_array_equal(np.float32(alone), made)
    return made


def test_the_unbent_feature_follows_a_long_tail_past_its_end():
    tail = np.random.default_rng(0).lognormal(0, 1.2, ROWS)
    values = np.linspace(0, 1.9 * tail.max(), 20)
    np.testing.assert_allclose(unbent(tail, values), (values - tail.mean()) / tail.std(), 1e-5)


@pytest.mark.parametrize("wild", [999_999, -1e29])
def test_a_wild_cell_moves_neither_the_unbent_features_scale_nor_its_bounds(wild):
    cells = np.random.default_rng(0).normal(size=300)
    assert abs(unbent(cells, [wild])[0]) < 8
    cells[0] = wild
    made = unbent(cells, [wild, -1, 1])
    assert abs(made[0]) < 4 and made[2] - made[1] == pytest.approx(2, 0.1)


@pytest.mark.filterwarnings("error")
def test_tiny_and_degenerate_tables_get_finite_results():
    random = np.random.default_rng(0)
    for rows in (1, 2, 3, 5, 9):
        gaps = np.where(random.random(rows) < 0.5, np.nan, 1e30)
        columns = [np.ones(rows), gaps, random.normal(size=rows), np.arange(rows)]
        for targets in (np.zeros(rows, int), np.arange(rows), 1e30 * random.random((rows, 8))):
            found = screened(columns, targets)
            assert np.isfinite(found).all() and 0 < found.chances.min() <= found.chances.max() <= 1
