"""Heads: each has its output layers, its decoding and its losses."""
