"""Every activation's kernels against PyTorch in float64, far outside the range of a network."""

import numpy as np
import pytest
import torch

from mptrain.engines.cpu.layers.pointwise import ACTIVATIONS
from mptrain.net.layers import KINDS
from tests import oracle
from tests.kernels.calling import call, floats, offsets

MAGNITUDES = np.geomspace(1e-6, 80, 501, dtype=np.float32)


def formula(name, constants, *operands):
    length = len(operands[0])
    out = floats(np.zeros(length))
    arguments = dict(zip("pqr", constants, strict=False))
    for key, values in zip("abc", operands, strict=True):
        arguments |= {key: floats(values), f"{key}_at": offsets([0])}
    call(f"pointwise:{name}", out=out, out_at=offsets([0]), runs=1, length=length, **arguments)
    assert np.isnan(out[length:]).all()
    return out[:length]


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_values_and_slopes(kind):
    layer = KINDS[kind]()
    x = MAGNITUDES if kind == "sqrt" else np.append(-MAGNITUDES, MAGNITUDES)
    exact = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = oracle.apply(layer, [exact], {}, training=False)
    expected.sum().backward()
    y = formula(kind, layer.constants, x, x, x)
    np.testing.assert_allclose(y, expected.detach(), rtol=2e-6, atol=5e-7)
    slopes = formula(f"{kind}_back", layer.constants, np.ones_like(x), x, y)
    np.testing.assert_allclose(slopes, exact.grad, rtol=2e-6, atol=5e-7)


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_nan_is_never_hidden(kind):
    x = np.array([np.nan])
    assert np.isnan(formula(kind, KINDS[kind]().constants, x, x, x)).all()
