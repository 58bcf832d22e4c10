"""A trained model at work: predictions, metrics and evaluation."""
