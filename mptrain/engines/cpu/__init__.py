"""Lowers a graph to a tape of kernel calls for each worker, and runs the tapes."""
