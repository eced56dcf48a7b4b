"""Readers and writers of annotation formats. A reader never modifies or executes its input."""
