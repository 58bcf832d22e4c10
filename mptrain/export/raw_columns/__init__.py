"""Reads a table's own columns inside an ONNX graph: numbers, categories, dates and times."""
