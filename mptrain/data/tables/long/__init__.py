"""Trains on a table that is too long for memory: a sample decides, and the features go to disk.

Nothing here looks at the memory that there is, so the bits depend only on the table.
"""
