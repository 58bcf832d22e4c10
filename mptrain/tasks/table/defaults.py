"""The default network and training for a table with rich features.

Nearly all follows from the number of rows and the kinds of columns. `docs/table-models.md` says
why.
"""

import math
from typing import Any, Literal, NamedTuple

from mptrain.data.dataset import Dataset
from mptrain.data.tables.features.spec import RichFeatures
from mptrain.errors import InputError
from mptrain.net.layers.activations import is_exp
from mptrain.net.layers.ensemble import member_widths
from mptrain.runtime.integers import ceil_div
from mptrain.settings.settings import Settings
from mptrain.tasks.table.skew import is_multiplicative, is_positive
from mptrain.training.defaults import accumulation, has_end
from mptrain.training.head import parse_loss

Effort = Literal["fast", "default", "best"]

ACTIVATION = "hardswish:1.5"
# A table with at least so many rows gets the next of the budget's widths.
WIDER_FROM = (3000, 50_000)
# So does one with texts, or with more outputs than this.
FEW_OUTPUTS = 10
MAX_CLASSES = 10_000  # Each member has weights and values for every class.
MAX_FIRST_WEIGHTS = 2**20
MAX_CATEGORY_WEIGHTS = 2**20
# The linear path starts quietly. At full strength, the noise of its updates costs accuracy.
LINEAR_GATE = 0.2
# The shares of the rate for the layer that reads texts' vectors, and for the last layer then.
VECTORS_RATE = 0.1
AFTER_VECTORS_RATE = 0.2
BLOCKS = 8
FIRST_BLOCK_UPDATES = 40
# The validation loss of so many rows is steady enough to stop on one block sooner.
STEADY_ROWS = 8000
AVERAGED_SHARE = 0.12
# The rate and the weight decay of a table with the usual rows, and the powers of the number of
# rows by which they fall: more rows need less regularisation.
USUAL_ROWS = 4000
RATE = 0.0264
RATE_POWER = 0.1
DECAY = 0.075
DECAY_POWER = 0.45


class Budget(NamedTuple):
    members: int
    depth: int
    widths: tuple[int, int, int]
    updates: int
    least_epochs: int
    most_epochs: int
    patience: int
    gates: Literal["screen", "varied"] = "screen"  # How they start.


BUDGETS: dict[Effort, Budget] = {
    "fast": Budget(4, 2, (32, 32, 48), 600, 2, 100, 2),
    "default": Budget(8, 3, (32, 48, 64), 1500, 5, 300, 3),
    "best": Budget(16, 3, (48, 64, 96), 2500, 10, 500, 4, "varied"),
}


class Hidden(NamedTuple):
    """What a member is like, after its embeddings."""

    depth: int
    width: int
    activation: str
    is_exponential: bool  # Whether it gives the exponential of its last layer.


def _within(value: float, least: float, most: float) -> float:
    return min(most, max(least, value))


def _near_power_of_two(value: float) -> int:
    return 2 ** round(math.log2(value))


def table_net(settings: Settings, budget: Budget, data: Dataset) -> str:
    """Embeddings, gates, and then a narrow network of a few hidden layers, for each member."""
    preprocessing = data.preprocessing
    assert preprocessing.table and preprocessing.table.features
    classes = len(preprocessing.labels.get("y", ()))
    if classes > MAX_CLASSES:
        raise InputError(
            f"the target has {classes:,} classes, and the default network takes up to "
            f"{MAX_CLASSES:,}: give --task regress if it is a quantity, or --features plain"
        )
    features = preprocessing.table.features
    members = budget.members
    hidden = _earlier_hidden(settings, data) or _hidden(settings, budget, data)
    words, inputs = _input_layers(features, budget)
    dense = f"member_dense:{hidden.width}:{members}:init_scale=1.5:bias_weight_decay=0"
    outputs = preprocessing.shapes["y"][2]
    last = f"member_dense:{outputs}:init_scale=0:init_bias=0:bias_weight_decay=0"
    # The layers that the last one reads, besides the last hidden one.
    shortcuts = []
    if features.layout.vectors:
        words += _vector_layers(features, budget, hidden.activation)
        shortcuts.append("read_vectors")
        last += f":lr_scale={AFTER_VECTORS_RATE}"
    if not inputs:
        words += [last, "exp"] if hidden.is_exponential else [last]
        return " ".join([*words, "ensemble"])
    words += [f"{dense}:inputs={','.join(inputs + shortcuts)}", hidden.activation]
    words += [dense, hidden.activation] * (hidden.depth - 1)
    end = len(words) - 1
    loss = settings.network.loss
    has_link = classes or hidden.is_exponential or (loss and parse_loss(loss).link)
    if features.layout.linear and not has_link:
        words.append(f"{_gate('linear', 'linear', budget)}:init_scale={LINEAR_GATE}")
        shortcuts.append("gated_linear")
    if shortcuts:
        words[end] += ":name=hidden"
        last += f":inputs=hidden,{','.join(shortcuts)}"
    words += [last, "exp"] if hidden.is_exponential else [last]
    return " ".join([*words, "ensemble"])


def _hidden(settings: Settings, budget: Budget, data: Dataset) -> Hidden:
    preprocessing = data.preprocessing
    assert preprocessing.table and preprocessing.table.features
    features = preprocessing.table.features
    layout = features.layout
    width = budget.widths[sum(features.rows >= rows for rows in WIDER_FROM)]
    if layout.texts or layout.vectors or preprocessing.shapes["y"][2] > FEW_OUTPUTS:
        width = budget.widths[-1]
    read = max(1, len(layout.dense))
    affordable = MAX_FIRST_WEIGHTS // (budget.members * read)
    width = int(_within(affordable // 16 * 16, 16, width))
    is_exponential = _learns_mean(settings) and is_multiplicative(data)
    return Hidden(budget.depth, width, ACTIVATION, is_exponential)


def _learns_mean(settings: Settings) -> bool:
    return parse_loss(settings.network.loss or "squared").follows_error


def _earlier_hidden(settings: Settings, data: Dataset) -> Hidden | None:
    """The hidden layers of the ensemble that the run starts from, if it starts from one."""
    if not settings.network.init_from:
        return None
    # It loads the reader of tables, which `--help` does without.
    from mptrain.training.warm_start.inherit import networks_in

    earlier = networks_in(settings.network.init_from)
    if not earlier:
        return None
    layers = earlier.graph.layers
    # The layer that reads an encoder's vectors comes first, and has a width of its own.
    widths = member_widths(layers)[1 if earlier.encoder else 0 : -1]
    bends = [layer for layer in layers.values() if layer.is_nonlinearity]
    if len(set(widths)) != 1 or not bends:
        return None
    first = bends[0]
    activation = ":".join([first.kind, *(str(getattr(first, key)) for key in first.positional)])
    is_exponential = is_exp(bends[-1]) and _learns_mean(settings) and is_positive(data)
    return Hidden(len(widths), widths[0], activation, is_exponential)


def _gate(kind: str, source: str, budget: Budget) -> str:
    learning = f"init={budget.gates}:lr_scale=0.5:weight_decay=0"
    return f"gate:{budget.members}:{learning}:inputs={source}:name=gated_{kind}"


def _input_layers(features: RichFeatures, budget: Budget) -> tuple[list[str], list[str]]:
    """The layers before the first hidden one, and the names of those that it reads."""
    words = []
    inputs = []
    if features.layout.dense:
        words.append(_gate("numbers", "numbers", budget))
        inputs.append("gated_numbers")
    for kind, embedding in _embeddings(features).items():
        words.append(f"{embedding}:members={budget.members}:init_scale=0.1:inputs={kind}")
        words.append(f"dropout:0.1:name=embedded_{kind}")
        if kind.startswith("text"):
            inputs.append(f"embedded_{kind}")
        else:
            words.append(_gate(kind, f"embedded_{kind}", budget))
            inputs.append(f"gated_{kind}")
    return words, inputs


def _vector_layers(features: RichFeatures, budget: Budget, activation: str) -> list[str]:
    """One wide layer that learns slowly. The texts' vectors need no depth, and have many values."""
    members = budget.members
    affordable = MAX_FIRST_WEIGHTS // (members * len(features.layout.vectors))
    width = int(_within(affordable // 16 * 16, 16, 2 * budget.widths[-1]))
    return [
        _gate("vectors", "vectors", budget),
        "dropout:0.4",
        f"member_dense:{width}:{members}:lr_scale={VECTORS_RATE}:bias_weight_decay=0",
        f"{activation}:name=read_vectors",
    ]


def _embeddings(features: RichFeatures) -> dict[str, str]:
    """A layer for each kind of feature that the table has."""
    layers = {}
    if features.layout.ranks:
        bins = _near_power_of_two(_within(features.rows**0.5 / 1.5, 8, 128))
        layers["ranks"] = f"piecewise:4:{bins}:lr_scale=0.3"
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
    if not (stopping.lengths or stopping.patience or stopping.block_size):
        # A noisy table is at its best within its first few epochs, and the run ends soon after.
        first_epochs = min(ceil_div(FIRST_BLOCK_UPDATES, epoch_updates), math.ceil(epochs / BLOCKS))
        chosen["first_block"] = rows * first_epochs
        chosen["block_size"] = rows * math.ceil(epochs / BLOCKS)
        chosen["patience"] = max(2, budget.patience - 1) if rows >= STEADY_ROWS else budget.patience
    if settings.optimizer.optimizer is None:
        epochs = min([*stopping.lengths, epochs])
        rate = RATE * min(1, step_size / 256) ** 0.25 * min(1, USUAL_ROWS / rows) ** RATE_POWER
        chosen["optimizer"] = "adamw"
        chosen["lr"] = round(rate, 5)
        chosen["beta2"] = 0.95
        chosen["weight_decay"] = round(DECAY * (rows / USUAL_ROWS) ** -DECAY_POWER, 4)
        chosen["schedule"] = "wsd" if has_end(stopping) else "const"
        if not settings.strategies.hybrid:
            chosen["average"] = math.ceil(AVERAGED_SHARE * epochs * epoch_updates)
    return chosen
