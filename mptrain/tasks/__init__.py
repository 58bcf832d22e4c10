"""What a model is for. Each module or folder here that has `TASKS` adds those tasks."""
