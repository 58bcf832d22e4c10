"""The training loop, with its defaults, stop rules and strategies."""
