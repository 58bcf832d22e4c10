"""Plans the memory that the kernels of attention and of a fused block work in."""

from typing import Any

from mptrain.engines.cpu.buffers import LINE, Buffer, BufferOffset, odd_multiple
from mptrain.kernels.transformer.contract import DEPTH, PANEL, ROW_FACTS, ROW_UNIT, ROWS, STRIP
from mptrain.runtime.integers import ceil_div, round_up
from mptrain.runtime.target import LANES


def token_pitch(channels: int) -> int:
    """The distance between tokens that have room for whole panels, and for what `pack` clears."""
    return odd_multiple(round_up(channels, max(PANEL, 4 * LANES)), LINE)


def attention_scratch(tokens: int, head_size: int) -> int:
    """The values that attention needs for one head, forward or backward."""
    padded = round_up(head_size, STRIP)
    return STRIP * (1 + 2 * padded) + 2 * tokens * (STRIP + padded)


def _carve(buffer: Buffer, sizes: dict[str, int]) -> dict[str, BufferOffset]:
    """Places one after another in a buffer, which grows to hold them."""
    places = {}
    start = 0
    for name, size in sizes.items():
        places[name] = BufferOffset(buffer, 0, start)
        start += odd_multiple(size, LINE)
    buffer.size = max(buffer.size, start)
    return places


def block_room(
    own: Buffer, shared: Buffer | None, capacity: int, tokens: int, channels: int, heads: int
) -> dict[str, Any]:
    """The arguments that give a fused block room for `capacity` tokens, of samples of `tokens`.

    What passes from step to step is `shared` if several workers do them.
    """
    pitch = token_pitch(channels)
    qkv_pitch = token_pitch(3 * channels)
    hidden_pitch = token_pitch(max(DEPTH, channels))
    packed_rows = ceil_div(channels, DEPTH) * ROWS
    passed = {"qkv": (capacity + ROW_UNIT) * qkv_pitch, "mixed": capacity * pitch}
    private = {
        "residual": ROWS * pitch,
        "hidden": ROWS * hidden_pitch,
        "packed": packed_rows * DEPTH,
        "facts": packed_rows * ROW_FACTS,
        "packed_hidden": ROWS * DEPTH,
        "hidden_facts": ROWS * ROW_FACTS,
        "spare": max(attention_scratch(tokens, channels // heads), ROW_UNIT * PANEL),
    }
    places = (
        _carve(own, private) | _carve(shared, passed) if shared else _carve(own, private | passed)
    )
    pitches = {"pitch": pitch, "qkv_pitch": qkv_pitch, "hidden_pitch": hidden_pitch}
    return places | pitches | {"capacity": capacity}
