"""One round of review at a new site, in a workspace that has a champion. It changes the workspace.

Every third camera view is held out, in test. The others are imported without labels, and queued
frames get verdicts from the hidden labels. A queued frame that has no label stays unreviewed.
"""

import csv
import tempfile
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from benchmarks.commands import run_firemlops
from benchmarks.tables import print_table
from firemlops.core.images import find_files
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import open_dataset
from firemlops.evaluation.formatting import format_with_interval
from firemlops.review.sync import open_queue
from firemlops.workspace import Workspace
from firemlops.workspace.scaffold import change_params

METRICS = ("ap50", "recall", "image_recall", "false_alarm_rate")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("workspace", type=Path)
    parser.add_argument("labelled", type=Path, help="the site's frames, with Pascal VOC labels")
    parser.add_argument("frames", type=Path, help="more of its frames, without labels")
    parser.add_argument("views", type=Path, help="a CSV of `image` and `view`")


def run_benchmark(options: Namespace) -> None:
    workspace, rows = Workspace.find_containing(options.workspace), []
    run_command = partial(run_firemlops, "-C", workspace.root)

    def add_scores(title: str, model: object) -> None:
        for source, scores in run_command("evaluate", model)["slices"]["source"].items():
            cells = (format_with_interval(scores, metric) for metric in METRICS)
            rows.append([title, source, scores["counts"]["images"], *cells])

    with options.views.open(newline="") as table:
        views = {Path(row["image"]).stem: row["view"] for row in csv.DictReader(table)}
    files = [file for file in find_files(options.labelled.resolve()) if file.stem in views]
    held_out = sorted({views[file.stem] for file in files})[::3]
    with tempfile.TemporaryDirectory() as directory:
        for file in files:
            parent = Path(directory, "held-out/test" if views[file.stem] in held_out else "site")
            parent.mkdir(parents=True, exist_ok=True)
            (parent / file.name).symlink_to(file)
        metadata = ("--metadata", options.views)
        run_command("import", Path(directory, "held-out"), "--keep-splits", *metadata)
        for source in (Path(directory, "site"), options.frames):
            print(source.name, run_command("import", source, "--unlabelled", *metadata)["splits"])
    add_scores("Before", "champion")

    print(run_command("nightly"))
    with (
        open_dataset(options.labelled, workspace.params.classes, ScanOptions()) as scan,
        open_queue(workspace) as queue,
    ):
        print(queue.build_summary()["kinds"])
        queue.simulate_review(record for record in scan.records if record.boxes is not None)
    student = {"start": "champion", "epochs": 4}
    change_params(workspace, {"teacher": {"model": "none"}, "student": student})
    print(result := run_command("nightly"))
    add_scores("After", result["version"])
    print("Held out:", *held_out)
    print_table(["Model", "Source", "Images", *METRICS], rows)
