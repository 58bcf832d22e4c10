"""Filters and pools whose height and width differ."""

from tests.engines.networks import classifier, simple

TWINS = {}
CASES = {
    "oblong_signal": classifier(
        "1x41x3", "conv:17:1x7 relu maxpool:1x3:1x2:pad=0x1 conv:7:1x4:1x3 avgpool:1x2 dense:3"
    ),
    "oblong_filters": simple(
        "9x7x3",
        "conv:6:5x2:2x1:pad=1x2 deconv:3:2x5:1x3 local:4:3x2:1x4 maxpool:2x3:ceil=true "
        "conv:4:3x1:groups=2 avgpool:3x1:2x1:pad=1x0",
    ),
    # Enough pixels for the backward pass that skips zeros.
    "oblong_sparse": simple(
        "2x128x16", "conv:32:2x3 relu conv:64:1x5 maxpool:1x8 relu", kinked=True
    ),
}
