"""Starts and inspects a machine's long-running services: `up`, `doctor` and `status`."""
