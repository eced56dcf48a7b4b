"""Whole `cpu` nights through the command line: a first one, a warm one, and one with nothing new.

One workspace gets all the data at once. Another gets all but 5% of train, and then the rest.
"""

import json
import re
import shutil
import statistics
import subprocess
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.commands import FIREMLOPS, measure_command
from benchmarks.tables import SCORE_TITLES, format_scores, print_table
from firemlops.core.files import read_json, write_json
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import open_dataset
from firemlops.data.splits.stratification import hash_to_fraction
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.datasets.import_plan import plan_import
from firemlops.workspace.datasets.ingest import import_scan
from firemlops.workspace.scaffold import create_workspace

DEFERRED_FRACTION, ROUND_COUNT = 0.05, 5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a labelled dataset with train, val and test")
    parser.add_argument("--out", type=Path, default=Path("outputs", "nights"), help="is reused")


def run_benchmark(options: Namespace) -> None:
    dataset, output_directory = options.data.resolve(), options.out.resolve()
    run_night(prepare_workspace(output_directory / "grown", dataset, is_complete=False), "before")
    grown, whole = (
        prepare_workspace(output_directory / name, dataset, is_complete=True)
        for name in ("grown", "whole")
    )
    rows = []
    for title, workspace in (("Warm", grown), ("First", whole)):
        result = run_night(workspace, title.lower())
        image_count = sum(record.split == "train" for record in load_catalog(workspace))
        overhead = 1 - result["training"] / result["seconds"]
        cells = [image_count, f"{result['seconds']:.0f} s", f"{overhead:.1%}", result["decision"]]
        rows.append([title, *cells, *format_scores(result)])
    print_table(["Night", "Train", "Time", "Not training", "Decision", *SCORE_TITLES], rows)
    shutil.copyfile(whole.onnx, output_directory / "model.onnx")

    image = str(whole.root / load_catalog(whole)[0].path)
    with run_services(whole):
        for arguments in (["nightly"], ["status"], ["detect", image]):
            command = (FIREMLOPS, "-C", whole.root, *arguments, "--json")
            seconds = [measure_command(*command).seconds for _ in range(ROUND_COUNT)]
            median = statistics.median(seconds)
            print(f"{arguments[0]}: median {median:.1f} s, maximum {max(seconds):.1f} s")


def run_night(workspace: Workspace, name: str) -> dict[str, Any]:
    """The result is cached under `name`."""
    if not (file := workspace.root.parent / f"{name}.json").exists():
        seconds, _, stdout = measure_command(FIREMLOPS, "-C", workspace.root, "nightly", "--json")
        result = json.loads(stdout)
        # Each role's last progress line gives its seconds in the training loop.
        loops = dict(re.findall(r"^(\w+) on .* (\d+) s$", Path(result["log"]).read_text(), re.M))
        timings = {"seconds": seconds, "training": sum(map(int, loops.values()))}
        write_json(file, timings | result | read_json(workspace.metrics))
    return read_json(file)


def prepare_workspace(directory: Path, dataset: Path, is_complete: bool) -> Workspace:
    workspace = Workspace(directory) if directory.exists() else create_workspace(directory, "cpu")
    if not (workspace.sources / (name := "all" if is_complete else "most")).exists():
        with open_dataset(dataset, workspace.params.classes, ScanOptions()) as scan:
            planned = [] if is_complete else plan_import(workspace, name, scan, True).added
            train = [record for record in planned if record.split == "train"]
            train.sort(key=lambda record: hash_to_fraction(record.group))
            deferred = {record.sha256 for record in train[: round(DEFERRED_FRACTION * len(train))]}
            kept = [record for record in scan.records if record.sha256 not in deferred]
            import_scan(workspace, name, replace(scan, records=kept), keep_splits=True)
    return workspace


@contextmanager
def run_services(workspace: Workspace) -> Iterator[None]:
    ports = ["--prefect-port=14200", "--mlflow-port=15000", "--review-port=15151"]
    command = [FIREMLOPS, "-C", str(workspace.root), "up", "--json", *ports]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout and "prefect" in json.loads(process.stdout.readline())
            time.sleep(15)  # the worker and the App are still loading
            yield
        finally:
            process.terminate()
