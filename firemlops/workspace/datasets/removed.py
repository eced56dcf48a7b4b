"""Keeps a removed source's splits under data/removed, and its shared images in other sources."""

from datetime import UTC, datetime
from pathlib import Path

from firemlops.data.catalog.records import Record, read_rows, write_rows
from firemlops.data.embedding_cache import EmbeddingCache
from firemlops.data.importing.source_settings import read_settings
from firemlops.data.importing.staging import stage_source
from firemlops.workspace import Workspace
from firemlops.workspace.datasets import pointers
from firemlops.workspace.datasets.embeddings import open_embedding_cache
from firemlops.workspace.datasets.manifests import read_manifest

_RECORDS_FILE = "splits.jsonl"
_STORED_IMAGE_FIELDS = ("width", "height", "group", "joins", "split", "brightness", "batch")


def list_removal_directories(workspace: Workspace) -> list[Path]:
    """Return one directory for each removal, oldest first."""
    pointer_files = workspace.sources.with_name("removed").glob("*.dvc")
    return [file.with_suffix("") for file in sorted(pointer_files)]


def write_removal(workspace: Workspace, name: str, records: list[Record]) -> Path:
    """Store the `records` of the source `name`, and embeddings to find their near-duplicates."""
    timestamp, cache = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}", open_embedding_cache(workspace)
    directory = workspace.sources.with_name("removed") / f"{timestamp}-{name}"
    cache.compute_missing(records)
    cache.save_embeddings(records, directory)
    write_rows(directory / _RECORDS_FILE, records)
    return directory


def read_removed_records(workspace: Workspace, cache: EmbeddingCache) -> list[Record]:
    """Return the records, oldest removal first, and load their embeddings into `cache`."""
    records = []
    for directory in list_removal_directories(workspace):
        pointers.require_pulled(directory)
        removed = read_rows(directory / _RECORDS_FILE, Record)
        cache.load_embeddings(removed, directory)
        records += removed
    return records


def stage_shared_images(workspace: Workspace, name: str, records: list[Record]) -> None:
    """Stage each image of the source `name` into another source that supplied it as a duplicate."""
    by_hash = {record.sha256: record for record in records}
    for directory in pointers.list_source_directories(workspace):
        settings = read_settings(directory)
        if directory.name == name or not (settings and settings.duplicates.keys() & by_hash):
            continue
        pointers.require_checked_out(workspace, directory)
        kept, added = read_manifest(workspace, directory), []
        for sha256 in (settings.duplicates.keys() & by_hash) - {r.sha256 for r in kept}:
            stored, duplicate = by_hash.pop(sha256), settings.duplicates[sha256]
            changes = {field: getattr(stored, field) for field in _STORED_IMAGE_FIELDS}
            if duplicate.boxes is None:
                changes["split"] = "pool" if stored.split in ("train", "pool") else "held"
            changes["path"] = str(workspace.root / stored.path)
            added.append(duplicate.model_copy(update=changes))
        stage_source(workspace.staging / directory.name, kept, added, None)
