"""Runs one benchmark. Each module has `add_arguments(parser)` and `run_benchmark(options)`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

BENCHMARKS = (
    "accuracy", "dataset_import", "decoding", "detectors", "gate", "grouping", "loader_workers",
    "new_site", "nights", "peer_training", "registry_versions", "review_pool", "review_selection",
    "scale", "speed",
)  # fmt: skip


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Runs one benchmark.")
    parser.add_argument("name", choices=BENCHMARKS, help="add --help for its own arguments")
    # Only the selected module is imported, since most of them load torch.
    name = parser.parse_args(arguments[:1]).name
    module = import_module(f"benchmarks.{name}")
    parser = argparse.ArgumentParser(f"{parser.prog} {name}", description=module.__doc__)
    module.add_arguments(parser)
    module.run_benchmark(parser.parse_args(arguments[1:]))


if __name__ == "__main__":
    main(sys.argv[1:])
