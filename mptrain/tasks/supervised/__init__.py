"""What the tasks share that give each sample a class or a few numbers."""
