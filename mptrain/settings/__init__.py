"""A run's settings: their schema, config files and presets."""
