"""From a column of times to the steps of a grid, and back."""
