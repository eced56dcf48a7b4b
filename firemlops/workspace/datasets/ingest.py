"""Adds and removes a workspace's sources atomically, and tracks the changes with DVC."""

import shutil
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from firemlops.data.catalog.records import MANIFEST
from firemlops.data.importing import source_settings
from firemlops.data.importing.plan import ImportReport
from firemlops.data.importing.samples import ScanOptions
from firemlops.data.importing.scan import Scan, open_dataset
from firemlops.data.importing.source_settings import SourceSettings, is_same_dataset, read_settings
from firemlops.data.importing.staging import publish_source, stage_source
from firemlops.errors import UserError
from firemlops.workspace import Workspace, versioning
from firemlops.workspace.datasets import pointers, removed
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.datasets.import_plan import plan_import
from firemlops.workspace.datasets.manifests import read_manifest
from firemlops.workspace.datasets.pointers import get_pointer, list_source_directories
from firemlops.workspace.stale_locks import clear_stale_index_lock, require_unlocked_index


def import_dataset(
    workspace: Workspace, path: Path, name: str | None, options: ScanOptions, keep_splits: bool
) -> ImportReport:
    classes, location = workspace.params.classes, source_settings.hash_location(path)
    with workspace.acquire_writer_lock():
        _prepare_sources(workspace)
        existing = {directory.name: directory for directory in list_source_directories(workspace)}
        names = [source_settings.sanitize_source_name(name)] if name else []
        for candidate in names or source_settings.list_default_names(path, existing):
            directory = existing.get(candidate)
            records = read_manifest(workspace, directory) if directory else []
            saved = read_settings(directory) if directory else None
            merged, settings, reused_flags = source_settings.merge_options(
                saved or source_settings.infer_settings(records), location, options, classes
            )
            sizes = {r.sha256: (r.width, r.height) for r in records}  # skips parsing the headers
            with open_dataset(path, classes, merged, sizes) as scan:
                if name or saved or not records or is_same_dataset(records, scan.records):
                    report = _add_scan(workspace, candidate, scan, keep_splits, settings)
                    break
    if reused_flags:
        notice = f"Options reused from an earlier import of this path: {' '.join(reused_flags)}"
        report = replace(report, warnings=[notice, *report.warnings])
    return report


def import_scan(workspace: Workspace, name: str, scan: Scan, keep_splits: bool) -> ImportReport:
    with workspace.acquire_writer_lock():
        return add_source(workspace, name, scan, keep_splits)


def add_source(workspace: Workspace, name: str, scan: Scan, keep_splits: bool) -> ImportReport:
    """The caller holds the writer lock."""
    _prepare_sources(workspace)
    return _add_scan(workspace, name, scan, keep_splits, None)


def remove_source(workspace: Workspace, name: str) -> Path:
    """Return the pointer of the directory that keeps its splits."""
    with workspace.acquire_writer_lock():
        _prepare_sources(workspace)
        names = [directory.name for directory in list_source_directories(workspace)]
        if name not in names:
            raise UserError(f"no source is named '{name}'. There are: {', '.join(names) or 'none'}")
        pointers.require_checked_out(workspace, directory := workspace.sources / name)
        # With verdicts applied, since a reviewed pool frame has been trained on.
        records = load_catalog(workspace, read_manifest(workspace, directory))
        removal_directory = removed.write_removal(workspace, name, records)
        versioning.track_directory(workspace, removal_directory)
        removed.stage_shared_images(workspace, name, records)
        _publish_staged(workspace)
        versioning.untrack_directory(workspace, directory)
        discard_directory(workspace, directory)
    return get_pointer(removal_directory)


def discard_directory(workspace: Workspace, directory: Path) -> None:
    if directory.exists():
        # One rename, into a directory that has no manifest and is deleted with the staging area.
        (workspace.staging / "removed").mkdir(parents=True, exist_ok=True)
        directory.rename(workspace.staging / "removed" / directory.name)
        _publish_staged(workspace)


def recover_sources(workspace: Workspace) -> None:
    """Complete or drop an interrupted import, then check out what the pointers name."""
    clear_stale_index_lock(workspace)
    _publish_staged(workspace)
    for directory in list_source_directories(workspace):
        if pointers.is_stale(workspace, directory):
            # The version may not have been fetched yet. Until it is, the catalog refuses to load.
            with suppress(UserError), versioning.open_dvc(workspace, "checkout") as repo:
                repo.checkout([str(get_pointer(directory))])
    if missing := [d for d in removed.list_removal_directories(workspace) if not d.exists()]:
        versioning.pull_targets(workspace, *(str(get_pointer(directory)) for directory in missing))


def _prepare_sources(workspace: Workspace) -> None:
    require_unlocked_index(workspace)
    recover_sources(workspace)


def _add_scan(
    workspace: Workspace, name: str, scan: Scan, keep_splits: bool, settings: SourceSettings | None
) -> ImportReport:
    plan = plan_import(workspace, name, scan, keep_splits)
    if settings:
        settings = settings.model_copy(update={"duplicates": settings.duplicates | plan.duplicates})
    directory = workspace.sources / name
    if plan.has_changes or (plan.kept and settings and settings != read_settings(directory)):
        require_unlocked_index(workspace)  # again, since a scan can take minutes
        stage_source(workspace.staging / name, plan.kept, plan.added, settings)
        _publish_staged(workspace)
    return plan.report


def _publish_staged(workspace: Workspace) -> None:
    """Publish and track each import that was staged completely, and drop the others."""
    for staged in list(workspace.staging.glob("*/")):
        if (staged / MANIFEST).exists():
            if pointers.is_orphaned(workspace, directory := workspace.sources / staged.name):
                # Moved, not deleted: DVC's cache may no longer have its files.
                parent = workspace.state / "orphaned-sources"
                parent.mkdir(parents=True, exist_ok=True)
                timestamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
                shutil.move(directory, parent / f"{timestamp}-{staged.name}")
            pointers.get_untracked_marker(workspace, staged.name).touch()
            publish_source(staged, directory)
    for marker in list(workspace.staging.glob("*.untracked")):
        if (workspace.sources / marker.stem).is_dir():
            versioning.track_directory(workspace, workspace.sources / marker.stem)
    shutil.rmtree(workspace.staging, ignore_errors=True)
