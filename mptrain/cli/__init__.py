"""Flags to settings, results to the terminal; a file per command."""
