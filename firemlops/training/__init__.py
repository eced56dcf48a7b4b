"""Trains a network, with or without a teacher, and exports it to ONNX."""
