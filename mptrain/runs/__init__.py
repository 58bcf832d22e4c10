"""A run's folder: its config, metrics, checkpoint, previews and result."""
