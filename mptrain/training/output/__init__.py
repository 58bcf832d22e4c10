"""What a run writes: its folder, checkpoints and previews."""
