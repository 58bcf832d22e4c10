"""A sparse model: its hyperparameters, its state and its files."""
