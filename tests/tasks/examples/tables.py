from pathlib import Path

import numpy as np

from tests.tasks.examples import Example


def shop():
    random = np.random.default_rng(0)
    lines = ["size,colour,price,sold"]
    for size in random.uniform(1, 9, 80):
        colour = random.choice(["red", "blue"])
        sold = "yes" if size + random.normal() > 5 else "no"
        lines.append(f"{size:.2f},{colour},{3 * size + random.normal(0, 4):.2f},{sold}")
    Path("shop.csv").write_text("\n".join(lines))


SHORT = {"data": "shop.csv", "effort": "fast", "epochs": 2}
EXAMPLES = {
    "classify-table": Example(shop, SHORT | {"target": "sold"}),
    "regress-table": Example(shop, SHORT | {"target": "price"}),
}
