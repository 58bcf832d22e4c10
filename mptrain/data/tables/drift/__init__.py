"""Profiles of a training table's columns, and the check of new rows against them."""
