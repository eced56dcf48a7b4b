"""Labelled images as values: their file formats, catalog, splits and validation."""
