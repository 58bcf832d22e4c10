"""Integer arithmetic that sizes and tiles need."""

from typing import Any


def ceil_div(dividend: Any, divisor: int) -> Any:
    """The quotient, rounded up. The dividend may be a NumPy array of integers."""
    return (dividend + divisor - 1) // divisor


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def floor_power_of_two(number: int) -> int:
    """The largest power of two that is at most `number`, which is positive."""
    return 2 ** (number.bit_length() - 1)


def bits_for(count: int) -> int:
    """The fewest bits that tell `count` things apart."""
    return max(count - 1, 0).bit_length()


def ceil_power_of_two(number: int) -> int:
    """The smallest power of two that is at least `number`."""
    return 2 ** bits_for(number)
