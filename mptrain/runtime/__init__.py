"""Shared memory, worker processes, their barrier, and compiled code."""
