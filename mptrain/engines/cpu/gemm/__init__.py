"""The three passes of layers with weights, as matrix products."""
