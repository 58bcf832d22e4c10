"""Tables whose truth is known."""

import numpy as np
import pandas as pd

WORDS = {
    "refund": ["please return my money", "I want the payment back", "refund this order"],
    "delivery": ["where is my parcel", "the courier never came", "track this order"],
}
FILLERS = ["today", "again", "now", "kindly", "soon", "at last", "for me", "thanks"]
# Enough to learn something, in a fraction of a second.
QUICK = "--effort fast --epochs 6"


def mixed(rows, seed=0):
    """A column of every kind, each of which adds to `amount`. `high` is its sign."""
    random = np.random.default_rng(seed)
    size = random.lognormal(0, 1, rows)
    shop = random.integers(0, 30, rows)
    colour = random.choice(["red", "green", "blue"], rows)
    hours = random.integers(0, 24 * 400, rows)
    topic = random.choice(list(WORDS), rows)
    amount = (
        np.log(size)
        + np.where(shop % 2 == 0, 1, -1)
        + np.where(colour == "red", 1, -0.5)
        + np.cos(hours * 2 * np.pi / 24)
        + np.where(topic == "refund", 1, -1)
        + random.normal(0, 0.2, rows)
    )
    notes = [
        " ".join([random.choice(WORDS[own]), *random.choice(FILLERS, 3)]) for own in topic.tolist()
    ]
    return pd.DataFrame(
        {
            "size": np.where(random.random(rows) < 0.02, np.nan, size.round(4)),
            "shop": [f"shop {'abcdef'[n // 5]}{'vwxyz'[n % 5]}" for n in shop],
            "colour": colour,
            "when": pd.Timestamp("2023-01-01") + pd.to_timedelta(hours, "h"),
            "note": notes,
            "amount": amount.round(4),
            "high": np.where(amount > 0, "yes", "no"),
        }
    )


def line(rows, seed=0, noise=0.1):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    return pd.DataFrame({"a": a, "b": b, "y": 3 * a + b + random.normal(0, noise, rows)}).round(5)


def saved(name, frame):
    frame.to_csv(name, index=False)
    return frame


def rmse(predictions, truths):
    return float(np.sqrt(np.mean(np.square(np.ravel(predictions) - np.ravel(truths)))))
