"""The rich features of a table, which the default network reads."""
