"""Checks an engine's gradients against finite differences of its own loss."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

Tensors = dict[str, np.ndarray]

# Float32 drowns a short step in rounding, and a long one crosses kinks: one of these fits.
STEPS = (1e-2, 3e-3, 3e-2, 1e-3, 3e-4, 1e-1, 1e-4)


class Check(NamedTuple):
    """A tensor's worst probe."""

    tensor: str
    analytic: float
    numeric: float
    excess: float  # The difference as a multiple of the tolerance.

    @property
    def passed(self) -> bool:
        return self.excess <= 1


def check_gradients(
    loss_of: Callable[[Tensors], float],
    tensors: Tensors,
    gradients: Tensors,
    probes: int,
    atol: float,
    rtol: float,
) -> Iterator[Check]:
    """Compares the slope of the loss along several directions in each tensor."""
    random = np.random.default_rng(0)

    def probe(name: str, direction: np.ndarray) -> Check:
        analytic = float((gradients[name] * direction).sum())
        tries = []
        for step in STEPS:
            up, down = (
                loss_of(tensors | {name: (tensors[name] + move * direction).astype(np.float32)})
                for move in (step, -step)
            )
            numeric = (up - down) / (2 * step)
            excess = abs(analytic - numeric) / (atol + rtol * abs(numeric) or 1e-300)
            tries.append(Check(name, analytic, numeric, np.inf if np.isnan(excess) else excess))
            if tries[-1].passed:
                break
        return min(tries, key=lambda check: check.excess)

    for name, gradient in gradients.items():
        checks = [probe(name, way) for way in _directions(gradient, probes, random)]
        yield max(checks, key=lambda check: check.excess)


def _directions(
    gradient: np.ndarray, probes: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Unit vectors. The gradient's own shows a wrong scale, however small each element is; a
    random one shows missing parts; single elements follow, the largest first."""
    for whole in (gradient.astype(np.float64), random.standard_normal(gradient.shape)):
        if length := np.linalg.norm(whole):
            yield whole / length
    some = random.choice(gradient.size, min(probes - 1, gradient.size), replace=False)
    for place in dict.fromkeys([int(abs(gradient).argmax()), *some]):
        single = np.zeros(gradient.shape)
        single.flat[place] = 1
        yield single
