"""Trains an ensemble whose members share nothing, with no barrier between them."""
