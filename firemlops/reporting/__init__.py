"""Renders a gate decision as an HTML report."""
