"""What a sweep runs: jobs, and the grids, files and studies that they come from."""
