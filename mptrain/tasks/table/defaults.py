"""The default network and training for a table with rich features.

All follows from the number of rows and the kinds of columns. `docs/table-models.md` says why.
"""

import math
from typing import Any, Literal, NamedTuple

from mptrain.data.preprocessing import Preprocessing
from mptrain.data.tables.features.spec import RichFeatures
from mptrain.errors import InputError
from mptrain.runtime.integers import ceil_div
from mptrain.settings.groups import OptimizerSettings
from mptrain.settings.settings import Settings
from mptrain.training.defaults import accumulation, has_end

Effort = Literal["fast", "default", "best"]

HIDDEN_LAYERS = 3
MAX_CLASSES = 10_000  # Each member has weights and values for every class.
MAX_FIRST_WEIGHTS = 2**20
MAX_CATEGORY_WEIGHTS = 2**20
BLOCKS = 12
AVERAGED_SHARE = 0.12
# The rate and the weight decay of a table with the usual rows, and the powers of the number of
# rows by which they fall: more rows need less regularisation.
USUAL_ROWS = 4000
RATE = 0.022
RATE_POWER = 0.1
DECAY = 0.05
DECAY_POWER = 0.45
# Each number past these is one more chance to fit noise, so the layers that read them decay more.
USUAL_NUMBERS = 8
MAX_PIECEWISE_DECAYS = 20
MAX_FIRST_LAYER_DECAYS = 4


class Budget(NamedTuple):
    members: int
    width: int
    updates: int
    least_epochs: int
    most_epochs: int


BUDGETS: dict[Effort, Budget] = {
    "fast": Budget(4, 48, 1200, 3, 100),
    "default": Budget(8, 64, 3000, 6, 300),
    "best": Budget(16, 128, 8000, 16, 500),
}


def _within(value: float, least: float, most: float) -> float:
    return min(most, max(least, value))


def _near_power_of_two(value: float) -> int:
    return 2 ** round(math.log2(value))


def _decay(rows: int) -> float:
    return DECAY * (rows / USUAL_ROWS) ** -DECAY_POWER


def table_net(preprocessing: Preprocessing, budget: Budget, optimizer: OptimizerSettings) -> str:
    """Embeddings, and then a narrow network of a few hidden layers, for each member."""
    assert preprocessing.table and preprocessing.table.features
    classes = len(preprocessing.labels.get("y", ()))
    if classes > MAX_CLASSES:
        raise InputError(
            f"the target has {classes:,} classes, and the default network takes up to "
            f"{MAX_CLASSES:,}: give --task regress if it is a quantity, or --features plain"
        )
    features = preprocessing.table.features
    layout = features.layout
    members = budget.members
    piecewise_decay, first_decay = _own_decays(optimizer, features)
    words = []
    inputs = ["numbers"] if layout.dense else []
    for name, embedding in _embeddings(features, piecewise_decay).items():
        words.append(f"{embedding}:members={members}:init_scale=0.1:inputs={name}")
        inputs.append(f"embedded_{name}")
        words.append(f"dropout:0.1:name={inputs[-1]}")
    affordable = MAX_FIRST_WEIGHTS // (members * max(1, len(layout.dense)))
    width = int(_within(affordable // 16 * 16, 16, budget.width))
    hidden = f"member_dense:{width}:{members}:init_scale=1.5:bias_weight_decay=0"
    words.append(f"{hidden}{first_decay}:inputs={','.join(inputs)} gelu")
    words += [f"{hidden} gelu"] * (HIDDEN_LAYERS - 1)
    outputs = preprocessing.shapes["y"][2]
    words += [f"member_dense:{outputs}:init_scale=0:init_bias=0:bias_weight_decay=0", "ensemble"]
    return " ".join(words)


def _own_decays(settings: OptimizerSettings, features: RichFeatures) -> tuple[str, str]:
    """The keys for the numbers' embedding and the first layer, unless the user chose a decay."""
    crowding = len(features.layout.ranks) / USUAL_NUMBERS
    if crowding <= 1 or settings.optimizer or settings.weight_decay is not None:
        return "", ""
    decay = _decay(features.rows)
    piecewise = decay * min(crowding**2, MAX_PIECEWISE_DECAYS)
    first = decay * min(crowding, MAX_FIRST_LAYER_DECAYS)
    return f":weight_decay={piecewise:.3g}", f":weight_decay={first:.3g}"


def _embeddings(features: RichFeatures, piecewise_decay: str) -> dict[str, str]:
    """A layer for each kind of feature that the table has."""
    layers = {}
    if features.layout.ranks:
        bins = _near_power_of_two(_within(features.rows**0.5 / 1.5, 8, 128))
        layers["ranks"] = f"piecewise:4:{bins}:lr_scale=0.3{piecewise_decay}"
    if features.layout.ids:
        units = _near_power_of_two(_within(MAX_CATEGORY_WEIGHTS / features.id_count, 2, 8))
        layers["categories"] = f"embedding:{features.id_count}:{units}:lr_scale=3"
    texts = [column for column in features.columns if column.tokens]
    for number, column in enumerate(texts, 1):
        layers[f"text{number}"] = f"embedding:{column.buckets}:32:mode=bag:lr_scale=3"
    return layers


def table_training(settings: Settings, budget: Budget, rows: int) -> dict[str, Any]:
    """The batches, the length and the optimiser for so many rows."""
    stopping = settings.stopping
    batch_size = settings.optimizer.batch_size or _near_power_of_two(_within(rows / 32, 32, 256))
    step_size = batch_size * accumulation(settings.optimizer, batch_size, rows)
    epoch_updates = ceil_div(rows, step_size)
    wanted = math.ceil(budget.updates / epoch_updates)
    epochs = float(_within(wanted, budget.least_epochs, budget.most_epochs))
    chosen: dict[str, Any] = {"batch_size": batch_size, "metric": "loss"}
    if stopping.is_open:
        chosen["epochs"] = epochs
        if stopping.block_size is None:
            # A noisy table is at its best within its first few epochs.
            chosen["first_block"] = rows
            chosen["block_size"] = rows * math.ceil(epochs / BLOCKS)
    if settings.optimizer.optimizer is None:
        epochs = min([*stopping.lengths, epochs])
        rate = RATE * min(1, step_size / 256) ** 0.25 * min(1, USUAL_ROWS / rows) ** RATE_POWER
        chosen["optimizer"] = "adamw"
        chosen["lr"] = round(rate, 5)
        chosen["beta2"] = 0.95
        chosen["weight_decay"] = round(_decay(rows), 4)
        chosen["schedule"] = "wsd" if has_end(stopping) else "const"
        if not settings.strategies.hybrid:
            chosen["average"] = math.ceil(AVERAGED_SHARE * epochs * epoch_updates)
    return chosen
