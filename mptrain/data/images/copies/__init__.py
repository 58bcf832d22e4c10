"""Finds the photos that are near copies of each other."""
