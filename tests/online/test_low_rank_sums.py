"""Why wide low-rank examples differ from Vowpal Wabbit's, shown with a reference in float64."""

import numpy as np
import pytest

from mptrain.online.model.vw_header import murmur
from tests.online.support import ours, vw

SLOTS = 2**20
CONSTANT = 11650396


def first_factors(slots):
    states = np.uint64(0xEECE66D5DEECE66D) * (4 * slots).astype(np.uint64) + np.uint64(2**31 - 1)
    return (states >> np.uint64(25)) % 2**23 / 2**23


def reference(lines, add):
    """Return the predictions of `--lrq ff2 -b 20`. `add` sums an update's sensitivity."""
    weights, gradients, scales = np.zeros((3, SLOTS))
    norms = 0
    updates = 0
    labels = {0.0}
    predictions = []
    for line in lines:
        label, _, *features = line.split()
        labels.add(float(label))
        names, x = np.array([feature.split(":") for feature in features], float).T
        keys = 4 * ((names.astype(int) + murmur(b"f", 0)) % SLOTS)
        factors = keys + np.array([[1], [2]])
        for turn in range(2):
            unset = factors[weights[factors % SLOTS] == 0]
            weights[unset % SLOTS] = first_factors(unset)
            products = (weights[factors % SLOTS] * x).T[:, :, None] * x
            linear = (np.append(keys, 4 * CONSTANT) % SLOTS, np.append(x, 1)[None])
            parts = [linear, (factors % SLOTS, products)]
            score = sum((values * weights[at]).sum() for at, values in parts)
            prediction = np.clip(score, min(labels), max(labels))
            if turn == 0:
                predictions.append(prediction)
            error = float(label) - prediction
            if error == 0:
                continue
            terms = []
            steps = []
            for at, values in parts:
                sums = gradients[at] + np.cumsum(4 * error**2 * values**2, 0)
                largest = np.maximum(np.maximum.accumulate(abs(values)), scales[at])
                weights[at] *= np.where(scales[at] > 0, scales[at], largest[0]) / largest[-1]
                gradients[at] = sums[-1]
                scales[at] = largest[-1]
                rates = 1 / np.sqrt(sums) / largest
                norms += ((values / largest) ** 2).sum()
                terms.append((values**2 * rates).ravel())
                steps.append(values.sum(0) * rates[-1])
            updates += 1
            sensitivity = add(np.concatenate(terms))
            share = 1 - np.exp(-sensitivity * np.sqrt(updates / norms))
            for (at, _), step in zip(parts, steps, strict=True):
                weights[at] += error * share / sensitivity * step
    return np.array(predictions)


@pytest.mark.slow
def test_vw_loses_digits_in_one_long_sum_and_mptrain_does_not(real_data):
    data = real_data / "vw" / "rcv1_small.dat"
    lines = data.read_text().splitlines()
    flags = f"-d {data} --lrq ff2 -b 20 --quiet"
    found, theirs = (np.array(run(flags).split(), float) for run in (ours, vw))
    exact = reference(lines, np.sum)
    rounded = reference(lines, lambda terms: np.cumsum(terms, dtype=np.float32)[-1].item())
    assert abs(found - exact).max() < 1e-4
    assert abs(theirs - exact).max() > 3e-3
    assert abs(theirs - rounded).max() < 5e-4
