"""From a long table to a panel: for training, and together with the history of a model."""
