"""Moved to `parsing`."""

from mptrain.data.tables.parsing.numerals import *  # noqa: F403
