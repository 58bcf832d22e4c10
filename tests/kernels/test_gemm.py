"""The microkernels alone, against NumPy, at every size of an edge tile."""

import numpy as np
import pytest

from mptrain.kernels.contract import RATE, STEP_WORDS, TILE_VECTORS
from mptrain.runtime.target import LANES
from tests.kernels.calling import call, floats, offsets

PANEL = TILE_VECTORS * LANES


def product(left, right, start, block=256, **epilogue):
    """The result's rows are a panel apart, and what lies between them is returned too."""
    rows, depth = left.shape
    c = floats(start)
    call(
        "product:gemm",
        a=floats(left),
        a_rows=offsets(np.arange(rows) * depth),
        a_steps=offsets(np.arange(depth)),
        b=floats(right),
        b_steps=offsets(np.arange(depth) * right.shape[1]),
        c=c,
        c_rows=offsets(np.arange(rows) * PANEL),
        rows=rows,
        depth=depth,
        columns=right.shape[1],
        block=block,
        **epilogue,
    )
    assert np.isnan(c[start.size :]).all()
    return c[: start.size].reshape(rows, PANEL)


@pytest.mark.parametrize("columns", [1, LANES - 1, LANES, LANES + 1, PANEL - 1, PANEL])
def test_every_edge_tile_writes_its_own_cells_and_no_others(columns):
    random = np.random.default_rng(columns)
    for rows in range(1, 19):
        left = random.normal(size=(rows, 7))
        right = random.normal(size=(7, columns))
        result = product(left, right, np.full((rows, PANEL), 9.0))
        np.testing.assert_allclose(result[:, :columns], left @ right, atol=1e-5)
        assert (result[:, columns:] == 9).all()


def test_the_cache_block_changes_no_bit():
    left, right = np.random.default_rng(0).normal(size=(2, PANEL, PANEL))
    results = [product(left, right, np.zeros_like(left), block) for block in (1, 5, 256)]
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])


def test_epilogues():
    left, right, start, mask = np.random.default_rng(1).normal(size=(4, PANEL, PANEL))
    step = np.zeros(STEP_WORDS)
    step[RATE] = 0.5
    mask_rows = offsets(np.arange(PANEL) * PANEL)
    for epilogue, expected in [
        ({"bias": floats(mask[0]), "relu": 1}, np.maximum(left @ right + mask[0], 0)),
        ({"accumulate": 1}, start + left @ right),
        ({"relu_mask": floats(mask), "mask_rows": mask_rows}, np.where(mask > 0, left @ right, 0)),
        ({"step": step, "lr_scale": 0.2}, start - 0.1 * left @ right),
    ]:
        np.testing.assert_allclose(product(left, right, start, 5, **epilogue), expected, atol=1e-4)


@pytest.mark.parametrize("vectors", [1, 5, 13])
def test_the_sparse_product_of_a_listed_matrix(vectors):
    random = np.random.default_rng(vectors)
    rows = 9
    depth = 21
    width = vectors * LANES
    left = np.maximum(random.normal(size=(rows, depth)), 0)
    right = random.normal(size=(depth, width))
    listed = {
        "values": floats(np.zeros(left.size)),
        "steps": offsets(np.zeros(left.size)),
        "starts": offsets(np.zeros(rows + 1)),
    }
    leads = offsets(np.arange(depth) * width)
    a_rows = offsets(np.arange(rows) * depth)
    call(
        "sparse:list_rows",
        a=floats(left),
        a_rows=a_rows,
        rows=rows,
        columns=depth,
        leads=leads,
        **listed,
    )
    assert listed["starts"][rows] == np.count_nonzero(left)
    c = floats(np.zeros((rows, width)))
    at = offsets(np.arange(vectors) * LANES)
    c_rows = offsets(np.arange(rows) * width)
    call(
        "sparse:gemm",
        **listed,
        rows=rows,
        b=floats(right),
        b_at=at,
        c=c,
        c_rows=c_rows,
        c_at=at,
        vectors=vectors,
        height=6,
    )
    np.testing.assert_allclose(c[: rows * width].reshape(rows, width), left @ right, atol=1e-5)
