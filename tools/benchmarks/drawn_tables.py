"""Drawn tables, each of a kind that suits one family of models far better than the others.

Each function returns so many rows, with the target in the column `y`.
"""

import numpy as np
import pandas as pd
from numpy.random import Generator


def _named(prefix: str, codes: np.ndarray) -> pd.Series:
    return pd.Series(codes).map(f"{prefix}{{}}".format)


def delays(random: Generator, rows: int) -> pd.DataFrame:
    """A long-tailed target that follows one column almost linearly."""
    late = random.random(rows) < 0.35
    departure = random.normal(-4, 3, rows) + late * random.lognormal(3, 1.1, rows)
    carrier = random.integers(14, size=rows)
    distance = random.lognormal(6.7, 0.7, rows)
    hour = random.integers(5, 23, size=rows)
    rest = random.normal(0, 4, 14)[carrier] - distance / 400 + 4 * np.sin(hour / 3)
    columns = {
        "departure": departure.round(),
        "carrier": _named("carrier ", carrier),
        "airport": _named("airport ", random.integers(60, size=rows)),
        "distance": distance.round(),
        "hour": hour,
        "y": (departure + rest + 10 * random.standard_t(5, rows)).round(),
    }
    return pd.DataFrame(columns)


def categories(random: Generator, rows: int) -> pd.DataFrame:
    """Forty columns of 4 to 30 categories, of which five matter."""
    sizes = random.integers(4, 31, size=40)
    codes = random.integers(sizes, size=(rows, 40))
    effects = [random.normal(size=sizes[place])[codes[:, place]] for place in range(5)]
    logits = 1.5 * sum(effects) + 2 * (effects[0] > 0) * (effects[1] > 0)
    frame = pd.DataFrame({f"c{n}": _named("kind ", own) for n, own in enumerate(codes.T)})
    return frame.assign(y=np.where(logits + random.logistic(size=rows) > 0, "yes", "no"))


def linear(random: Generator, rows: int) -> pd.DataFrame:
    """Twelve correlated numbers, and a target that is nearly their weighted sum."""
    x = random.normal(size=(rows, 12)) + random.normal(size=(rows, 1))
    y = x @ random.normal(size=12) + 0.1 * x[:, 0] * x[:, 1] + 0.4 * random.normal(size=rows)
    return pd.DataFrame(x.round(4)).add_prefix("x").assign(y=y.round(4))


def spectra(random: Generator, rows: int) -> pd.DataFrame:
    """A hundred wavelengths of six overlapping bands on a baseline. The target is a weak band."""
    waves = np.linspace(0, 1, 100)
    bands = np.exp(-np.square((waves - np.linspace(0.1, 0.9, 6)[:, None]) / 0.15))
    amounts = random.gamma(3, 1, (rows, 6))
    baseline = random.normal(0, 2, (rows, 1)) + random.normal(0, 1, (rows, 1)) * waves
    x = (amounts * [1, 1, 0.1, 1, 1, 1]) @ bands + baseline + random.normal(0, 0.01, (rows, 100))
    y = amounts[:, 2] + random.normal(0, 0.2, rows)
    return pd.DataFrame(x.round(4)).add_prefix("w").assign(y=y.round(4))


def prices(random: Generator, rows: int) -> pd.DataFrame:
    """A skewed target that is a product of its causes, and of its noise."""
    x = random.normal(size=(rows, 8))
    brand = random.integers(25, size=rows)
    causes = 0.6 * x[:, 0] + 0.4 * np.tanh(2 * x[:, 1]) + 0.2 * x[:, 2] * x[:, 3] + 0.2 * x[:, 4]
    logs = causes + random.normal(0, 0.4, 25)[brand] + 0.25 * random.normal(size=rows)
    frame = pd.DataFrame(x.round(4)).add_prefix("x").assign(brand=_named("brand ", brand))
    return frame.assign(y=(100 * np.exp(logs)).round(2))


def friedman(random: Generator, rows: int) -> pd.DataFrame:
    """Friedman's first function, a shop for each 20 rows, and noise with a deviation of 1."""
    x = random.random((10, rows))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    shops = random.integers(rows // 20, size=rows)
    frame = pd.DataFrame(x.T.round(5)).add_prefix("x").assign(shop=_named("shop ", shops))
    return frame.assign(y=(y + np.sin(shops) + random.normal(size=rows)).round(4))


# Each one's function, its rows, and its task.
DRAWN = {
    "delays": (delays, 12_000, "regress"),
    "categories": (categories, 4000, "classify"),
    "linear": (linear, 400, "regress"),
    "spectra": (spectra, 300, "regress"),
    "prices": (prices, 4000, "regress"),
}
