"""A reader per format, all giving one `Dataset`; the order and the feeding of samples."""
