"""The file formats of tables, each of which gives rows of cells."""
