"""Arrays of samples: NumPy files, IDX, CIFAR and raw bytes."""
