from pathlib import Path

import numpy as np

from tests.tasks.examples import Example


def write():
    noise = np.random.default_rng(0).normal(0, 1, (4, 28))
    rows = [
        (month, f"{shop},{2020 + month // 12}-{month % 12 + 1:02},{20 + month % 12 + own:.1f}\n")
        for shop, series in zip("abcd", noise, strict=True)
        for month, own in enumerate(series)
    ]
    for name, stop in (("data.csv", 24), ("later.csv", 28)):
        Path(name).write_text("shop,month,sold\n" + "".join(row for n, row in rows if n < stop))


SETTINGS = {"data": "data.csv", "task": "forecast", "target": "sold", "horizon": 4}
EXAMPLES = {"forecast": Example(write, SETTINGS, "--data later.csv")}
