"""How each kind of layer becomes stages. A module lists its lowerings in `IMPLEMENTATIONS`."""

from mptrain.engines.cpu.layers.base import Lowering
from mptrain.net.layers.discovery import implementations_in

LOWERINGS: dict[str, type[Lowering]] = implementations_in(__name__)
