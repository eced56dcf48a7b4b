"""Reads and changes the datasets that a workspace stores under DVC."""
