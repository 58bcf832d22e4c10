"""A model as ONNX, and runs and models as pictures."""
