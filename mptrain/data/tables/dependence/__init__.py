"""Finds the rows of a table that depend on each other: copies, groups and series."""
