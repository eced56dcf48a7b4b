"""Scores exported models, and applies the gate's rules to the scores."""
