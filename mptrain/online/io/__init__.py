"""Where examples come from and where predictions go."""
