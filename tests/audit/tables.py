"""Small tables whose faults are known."""

import csv

import numpy as np

FAST = "--effort fast --epochs 8 --quiet"
FLIPPED = [10, 50, 90, 130]


def write(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def orders(rows=300):
    """Whether an order is late depends on its distance and its weight together."""
    random = np.random.default_rng(0)
    distance, weight = random.normal(size=(2, rows)).round(4)
    distance[FLIPPED] = [1.3, -1.3, 0.2, -0.2]
    weight[FLIPPED] = [0.1, -0.1, 1.2, -1.2]
    return {
        "order_id": [f"A{number:04}" for number in range(rows)],
        "distance": list(distance),
        "weight": list(weight),
        "price": list(random.normal(size=rows).round(4)),
        "late": list(np.where(distance + weight > 0, "yes", "no")),
    }


def faulty_orders():
    """With wrong labels, a copy of the target, and two rows again, one with another label."""
    columns = orders()
    other = {"yes": "no", "no": "yes"}
    for row in FLIPPED:
        columns["late"][row] = other[columns["late"][row]]
    for values in columns.values():
        values += values[:2]
    columns["order_id"][-2:] = ["=B1", "B2"]
    columns["late"][-1] = other[columns["late"][-1]]
    return columns | {"refund": [int(late == "yes") for late in columns["late"]]}
