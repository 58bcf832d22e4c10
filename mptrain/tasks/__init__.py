"""What a model is for, with a folder for each task."""
