"""The kernels that parse, answer and learn events with costs."""
