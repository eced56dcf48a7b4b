"""Time and peak memory of the commands on a large dataset, and of adding 1% to it."""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from benchmarks.commands import FIREMLOPS, print_measurement, run_firemlops
from benchmarks.shifted_images import write_shifted_images
from firemlops.workspace import Workspace
from firemlops.workspace.scaffold import change_params

BRIEF_TRAINING = {"train": {"imgsz": 64}, "teacher": {"model": "none"}, "student": {"minutes": 0.2}}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a YOLO dataset, whose images are shifted")
    parser.add_argument("--sizes", type=int, nargs="+", default=[5_000, 50_000])


def run_benchmark(options: Namespace) -> None:
    run_firemlops("prefetch")
    for image_count in options.sizes:
        with tempfile.TemporaryDirectory() as directory:
            measure_commands(options.data, image_count, Path(directory))


def measure_commands(dataset: Path, image_count: int, directory: Path) -> None:
    first, second, workspace = (directory / name for name in ("first", "second", "workspace"))
    run_firemlops("init", workspace)
    increment, command = image_count // 100, (FIREMLOPS, "-C", workspace)
    for title, source, seeds in (
        (f"{image_count} images, import", first, range(image_count)),
        ("  1% more, as a new source", second, range(image_count, image_count + increment)),
        (
            "  1% more, in the first directory",
            first,
            range(2 * image_count, 2 * image_count + increment),
        ),
    ):
        write_shifted_images(dataset, source, seeds)
        print_measurement(title, *command, "import", source)
    print_measurement("  validate", *command, "validate")
    print_measurement("  export", *command, "export", directory / "exported")
    change_params(Workspace(workspace), BRIEF_TRAINING)
    print_measurement("  a first night", *command, "nightly")
    print_measurement("  a night with nothing new", *command, "nightly")
    print_measurement("  status", *command, "status")
    print_measurement("  detect", *command, "detect", first, "--model", Workspace(workspace).onnx)
