"""The labels of photos, from a table that names their files."""
