"""Benchmarks, each run by `python -m benchmarks NAME`. They are not part of the package."""
