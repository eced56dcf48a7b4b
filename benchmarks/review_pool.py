"""Time and peak memory of filling the review queue from a large pool, and again after 1% more."""

import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from benchmarks.commands import print_measurement, run_firemlops
from benchmarks.shifted_images import write_shifted_images
from firemlops.review.refill import refill_review_queue
from firemlops.workspace import Workspace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file that firemlops exported")
    parser.add_argument("data", type=Path, help="a YOLO dataset, whose images are shifted")
    parser.add_argument("--sizes", type=int, nargs="+", default=[5_000, 50_000])


def run_benchmark(options: Namespace) -> None:
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as directory:
            run_firemlops("init", workspace := Path(directory, "workspace"))
            steps = {f"{size} frames": range(size), "  1% more": range(size, size + size // 100)}
            for title, seeds in steps.items():
                source = Path(directory, f"from-{seeds[0]}")
                write_shifted_images(options.data, source, seeds)
                run_firemlops("-C", workspace, "import", source, "--unlabelled")
                print_measurement(title, sys.executable, "-m", __name__, workspace, options.model)


if __name__ == "__main__":  # the measured child process
    refill_review_queue(Workspace(Path(sys.argv[1])), Path(sys.argv[2]), 1)
