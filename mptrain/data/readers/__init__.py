"""A module for each source of data. Its `READER` is found without being listed anywhere."""
