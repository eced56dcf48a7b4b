"""Converts an external dataset into validated records."""
