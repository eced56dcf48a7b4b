"""Selects images for review, and defines how a verdict changes their labels."""
