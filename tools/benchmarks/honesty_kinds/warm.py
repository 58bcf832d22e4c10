"""--init-from on the old rows and some new ones, with random labels."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from tools.benchmarks.honesty_kinds import Trial, train

OLD_ROWS = 400
ADDED_ROWS = 200
NEW_ROWS = 4000
PLAIN = {"net": "dense:128 relu dense:2", "lr": 0.01, "epochs": 60}


def _drawn(rng: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
    features = {f"x{n}": rng.normal(size=rows).round(4) for n in range(12)}
    return features | {"y": rng.choice(["no", "yes"], rows)}


def warm_start(settings: dict[str, Any], seed: int, folder: Path) -> Trial:
    rng = np.random.default_rng(seed)
    whole = _drawn(rng, OLD_ROWS + ADDED_ROWS)
    old = {name: column[:OLD_ROWS] for name, column in whole.items()}
    # Without validation the plain network keeps its last block, which knows the labels best.
    unvalidated = {"val_split": 0} if settings else {}
    train(folder / "first", data=old, target="y", **settings, **unvalidated)
    order = rng.permutation(OLD_ROWS + ADDED_ROWS)
    result = train(
        folder,
        data={name: column[order] for name, column in whole.items()},
        test=_drawn(rng, NEW_ROWS),
        target="y",
        init_from=str(folder / "first" / "run" / "best.safetensors"),
        **settings,
    )
    return Trial(result, result["test_error"])


KINDS = {
    "warm-start": functools.partial(warm_start, {}),
    "warm-start-plain": functools.partial(warm_start, PLAIN),
}
