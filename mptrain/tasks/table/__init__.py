"""The default model of a table."""
