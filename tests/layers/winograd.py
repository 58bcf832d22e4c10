"""Convolutions that are wide enough for Winograd's transforms, and batch norms that are folded."""

from tests.engines.networks import simple

TWINS = {}
CASES = {
    "winograd": simple(
        "10x13x3",
        "conv:64:1:lr_scale=0 conv:128:3:lr_scale=0 batchnorm:lr_scale=0 relu conv:64:1 "
        "conv:64:3:lr_scale=0:bias=false conv:2:3",
        batch_size=3,
    ),
}
