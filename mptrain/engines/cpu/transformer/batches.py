"""How many samples a worker takes through a transformer together."""

from collections.abc import Mapping

from mptrain.engines.cpu.derived import DerivedForm
from mptrain.engines.cpu.transformer.frozen import FrozenBlock
from mptrain.kernels.transformer.contract import ROWS
from mptrain.net.graph import Graph
from mptrain.net.layers.base import Shape
from mptrain.net.layers.tokens import token_count
from mptrain.runtime.integers import floor_power_of_two

# So many short texts have enough tokens to repay reading the weights.
TEXTS = 16
# The limit on their values with all their padding, which takes memory though no time.
TEXT_VALUES = 2**22


def samples_together(shape: Shape, is_text: bool) -> int:
    """The samples of that shape that repay reading the weights."""
    fitting = TEXT_VALUES // shape.size if is_text else 2 * ROWS // token_count(shape)
    return floor_power_of_two(max(1, min(TEXTS, fitting)))


def claimed_batch(
    graph: Graph, derived: Mapping[str, DerivedForm], count: int, workers: int
) -> int:
    """The samples of a step that one worker does alone. It is 0 if the network has no transformer
    block, or if the workers outnumber the samples, and so must share them."""
    blocks = [name for name, form in derived.items() if isinstance(form, FrozenBlock)]
    if not blocks or count < workers:
        return 0
    is_text = len(graph.layers[blocks[0]].inputs) > 1
    wanted = samples_together(graph.shapes[blocks[0]], is_text)
    return min(wanted, floor_power_of_two(count // workers))
