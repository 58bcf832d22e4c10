"""Finds the columns that a model must leave out or hide."""
