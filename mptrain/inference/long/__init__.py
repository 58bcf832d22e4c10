"""Scores a table that is too long for memory, from sums over its chunks."""
