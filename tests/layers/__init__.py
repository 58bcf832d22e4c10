"""A module here gives `TWINS` in PyTorch and `CASES` for its layers, for the common suite."""

from mptrain.net.layers.discovery import modules_of


def gathered(table):
    return {k: v for module in modules_of(__name__) for k, v in getattr(module, table).items()}
