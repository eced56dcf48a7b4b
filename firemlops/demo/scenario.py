"""Two pipeline runs in a new workspace, with a review between them simulated from labels."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr
from dataclasses import asdict, replace
from io import StringIO
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firemlops.core.files import read_json
from firemlops.data.catalog.records import LABELLED_SPLITS, Record
from firemlops.data.formats.capture_metadata import parse_original_name
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import Scan, open_dataset
from firemlops.data.splits.stratification import hash_to_fraction
from firemlops.demo.synthetic_images import draw_scenes
from firemlops.review.sync import open_queue
from firemlops.services.status import get_workspace_status
from firemlops.stages.artifacts import read_split
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.ingest import import_scan
from firemlops.workspace.git import commit_all, resolve_commit
from firemlops.workspace.scaffold import create_workspace, load_preset_params

if TYPE_CHECKING:
    from firemlops.orchestration.summary import RunResult

UNLABELLED_FRACTION = 0.3  # of a real dataset's train split, imported without its labels


def choose_demo_directory(parent: Path) -> Path:
    names = (f"firemlops-demo-{number}" if number > 1 else "firemlops-demo" for number in count(1))
    return next(parent / name for name in names if not (parent / name).exists())


def run_demo(
    directory: Path,
    data: Path | None,
    options: ScanOptions,
    log_message: Callable[[str], None],
    run_pipeline: Callable[[Workspace], RunResult],
) -> dict[str, Any]:
    classes = load_preset_params("demo").classes
    with ExitStack() as stack:

        def scan_dataset(path: Path) -> Scan:
            return stack.enter_context(
                open_dataset(path, classes, options if data else ScanOptions())
            )

        if data:
            labelled, new_frames = _split_off_new_frames(scan_dataset(data))
            log_message(
                f"Read {data}. {UNLABELLED_FRACTION:.0%} of its train is held back as new frames."
            )
        else:
            log_message("Drawing synthetic images. Their scores say nothing about real fires.")
            temporary_root = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="firemlops-"))
            )
            _draw_datasets(temporary_root)
            labelled, new_frames = (
                scan_dataset(temporary_root / "labelled"),
                scan_dataset(temporary_root / "new").records,
            )
        workspace = create_workspace(directory, "demo")
        log_message(f"Importing into {directory}.")
        stack.enter_context(redirect_stderr(StringIO()))  # DVC leaves a bar for each source
        has_all_splits = {record.split for record in labelled.records} >= set(LABELLED_SPLITS)
        report = import_scan(workspace, "labelled", labelled, keep_splits=has_all_splits)
        without_labels = {"boxes": None, "only": None, "split": "pool"}
        if unlabelled := [record.model_copy(update=without_labels) for record in new_frames]:
            import_scan(
                workspace, "new-frames", Scan(labelled.display_root, unlabelled), keep_splits=False
            )
    commit_all(workspace, "Import the labelled images and the new frames")
    log_message(
        f"Imported {report.images} images ({report.quarantined} quarantined), "
        f"and {len(new_frames)} new frames."
    )

    log_message("\nNight 1: train, gate, and look for errors in the new frames.")
    first = _describe_run(workspace, run_pipeline(workspace))
    with open_queue(workspace) as queue:
        pending_count = len(queue.get_pending_view())
        queue.simulate_review(new_frames)
        reviewed_count = pending_count - len(queue.get_pending_view())
    log_message(f"\nReview: {reviewed_count} queued frames got verdicts from their labels.")
    log_message("\nNight 2: collect those verdicts, retrain, and gate against the champion.")
    second = _describe_run(workspace, run_pipeline(workspace))
    return {
        "workspace": str(workspace.root),
        "synthetic": data is None,
        "nights": [first, second],
        "champion": get_workspace_status(workspace)["champion"],
    }


def _describe_run(workspace: Workspace, result: RunResult) -> dict[str, Any]:
    return asdict(result) | {
        "commit": resolve_commit(workspace, "HEAD"),
        "train_images": len(read_split(workspace, "train")),
        "metrics": read_json(workspace.metrics),
    }


def _draw_datasets(temporary_root: Path) -> None:
    """Train is nearly all daylight, while val, test and the new frames include dusk."""
    draw_scenes(temporary_root / "labelled", "train", range(400), dusk_fraction=0.02)
    draw_scenes(temporary_root / "labelled", "val", range(1000, 1100), dusk_fraction=0.5)
    draw_scenes(temporary_root / "labelled", "test", range(2000, 2200), dusk_fraction=0.5)
    draw_scenes(temporary_root / "new", "frames", range(3000, 3300), dusk_fraction=0.8)


def _split_off_new_frames(scan: Scan) -> tuple[Scan, list[Record]]:
    def is_new(record: Record) -> bool:
        trainable = record.boxes is not None and record.split in ("train", "pool")
        photo = parse_original_name(record.name) or record.group
        return trainable and hash_to_fraction(f"demo {photo}") < UNLABELLED_FRACTION

    kept = [record for record in scan.records if not is_new(record)]
    return replace(scan, records=kept), list(filter(is_new, scan.records))
