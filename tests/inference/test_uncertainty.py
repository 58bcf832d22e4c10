import numpy as np
import pytest
from scipy import stats

from mptrain.inference import uncertainty
from mptrain.inference.distributions import beta_quantile, t_quantile

DRAWS = 200


def coverage(interval, draw, truth):
    random = np.random.default_rng(0)
    ends = np.array([interval(*draw(random)) for _ in range(DRAWS)])
    return np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))


def uneven_units(random, count):
    return np.repeat(np.arange(count), np.ceil(random.lognormal(2, 1, count)).astype(int))


def test_quantiles_are_scipys():
    for freedom in (1, 2.5, 30, 9e4, 1e6):
        assert t_quantile(0.999, freedom) == pytest.approx(stats.t.ppf(0.999, freedom), 1e-5)
    for case in ((0.975, 1, 10), (0.025, 0.3, 5), (0.975, 1, 1e7), (0.025, 2e5, 3e6)):
        assert beta_quantile(*case) == pytest.approx(stats.beta.ppf(*case), 1e-5)


@pytest.mark.parametrize(("wrong", "count"), [(0, 1), (0, 10), (3, 10), (10, 10), (70, 1000)])
def test_independent_errors_get_the_exact_interval_and_copies_add_nothing(wrong, count):
    errors = np.arange(count) < wrong
    exact = tuple(stats.binomtest(wrong, count).proportion_ci())
    assert uncertainty.share_interval(errors) == pytest.approx(exact, 1e-5)
    if count > 1:
        units = np.repeat(np.arange(count), 3)
        assert uncertainty.share_interval(errors[units], units) == pytest.approx(exact, 1e-5)


def test_a_sample_without_weight_does_not_count():
    values = np.random.default_rng(0).exponential(size=40)
    weights = np.arange(40) < 15
    expected = uncertainty.mean_interval(values[:15])
    assert uncertainty.mean_interval(values, None, weights) == pytest.approx(expected)


@pytest.mark.parametrize("values", [[0.0], [0.7], [0.0] * 9, [0.7] * 9, [-1.0, 0.5]])
def test_no_interval_is_a_point(values):
    for units in (None, np.zeros(len(values), int)):
        low, high = uncertainty.mean_interval(np.array(values), units)
        assert low <= np.mean(values) < high


@pytest.mark.parametrize("count", [6, 30])
@pytest.mark.parametrize("likeness", [0.05, 1, 50])
def test_errors_are_covered_in_uneven_groups(count, likeness):
    def draw(random):
        units = uneven_units(random, count)
        return random.random(len(units)) < random.beta(likeness, 4 * likeness, count)[units], units

    assert coverage(uncertainty.share_interval, draw, 0.2) >= 0.92


@pytest.mark.parametrize("count", [10, 300])
def test_long_tailed_losses_are_covered(count):
    def plain(random):
        return [random.standard_t(5, count) ** 2]

    def grouped(random):
        units = uneven_units(random, count)
        return (random.normal(size=count)[units] + random.normal(size=len(units))) ** 2, units

    assert coverage(uncertainty.mean_interval, plain, 5 / 3) >= 0.88
    assert coverage(uncertainty.mean_interval, grouped, 2) >= 0.92


def test_many_samples_get_the_usual_width():
    values = np.random.default_rng(0).normal(size=20_000) ** 2
    low, high = uncertainty.mean_interval(values)
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(values), 0.06)


def test_the_auc_and_a_pooled_ratio_are_covered():
    def ranked(random):
        hits = np.arange(150) < 12
        return random.normal(size=150) + 2 * hits, hits

    def pooled(random):
        wholes = random.lognormal(5, 1, (15, 2))
        return wholes * random.beta(3, 2, (15, 1)), wholes

    assert coverage(uncertainty.auc_interval, ranked, stats.norm.cdf(2**0.5)) >= 0.92
    assert coverage(uncertainty.ratio_interval, pooled, 0.6) >= 0.92


def test_a_gain_is_clear_only_beyond_chance():
    random = np.random.default_rng(0)
    units = np.repeat(np.arange(20), 7)
    chances = [uncertainty.is_clear_gain(random.integers(-1, 2, 20)[units], units) for _ in units]
    assert np.mean(chances) <= 0.05
    assert not uncertainty.is_clear_gain(np.ones(3))
    assert uncertainty.is_clear_gain(np.ones(8))
    assert not uncertainty.is_clear_gain(np.ones(8), handicap=1.0)
    # A model that gains everywhere, and hugely on one outlier.
    assert uncertainty.is_clear_gain(np.append(random.exponential(size=40), 1e6))


def test_cross_validated_errors_on_random_labels_lie_in_their_widened_interval():
    covered = np.zeros(2)
    random = np.random.default_rng(0)
    for _ in range(600):
        x = random.normal(size=(120, 30))
        y = random.choice([-1, 1], 120)
        kernel = x @ x.T
        np.fill_diagonal(kernel, 0)  # Each sample is predicted from all others.
        errors = (y * (kernel @ y) < 0).astype(float)
        plain = uncertainty.share_interval(errors)
        wide = plain.widened(errors.mean(), uncertainty.crossing_factor(0.5 - errors), 1)
        covered += [ends.low <= 0.5 <= ends.high for ends in (plain, wide)]
    assert covered[0] / 600 < 0.92 < 0.95 < covered[1] / 600


def test_a_model_that_has_clearly_learnt_keeps_its_margins():
    gains = np.random.default_rng(0).normal(1, 1, 1000)
    assert 1 < uncertainty.crossing_factor(gains) < 1.01
