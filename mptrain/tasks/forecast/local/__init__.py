"""The classical models, each of which is fitted to one history alone."""
