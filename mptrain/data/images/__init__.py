"""Folders of images, with their classes, labels, masks and pairs."""
