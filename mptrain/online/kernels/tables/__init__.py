"""The kernels that split the rows of a table, and hash them into examples."""
