"""A module for each family, named as the family's own, with a tiny example and outside truth.

`write(folder)` saves a `model.safetensors` and a `config.json`. `features(folder, photos)` gives
the last feature layer for photos of bytes, with channels last, by another implementation.
"""
