"""Moved to `parsing`."""

from mptrain.data.tables.parsing.spelling import *  # noqa: F403
