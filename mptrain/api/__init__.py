"""Training and prediction from settings or paths: what the commands and Python both call."""
