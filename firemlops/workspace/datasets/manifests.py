"""Reads a source's manifest, and migrates its records from format 2 in memory."""

from functools import cache
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from firemlops.data.catalog.records import MANIFEST, Record, read_rows
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.pointers import get_pointer
from firemlops.workspace.git import run_git


def read_manifest(workspace: Workspace, directory: Path) -> list[Record]:
    manifest = directory / MANIFEST
    records = read_rows(manifest, Record) if manifest.exists() else []
    if all("classes" in record.model_fields_set for record in records):
        return records
    labels = {box.label for record in records for box in record.boxes or ()}
    labels.update(find_classes_at_import(workspace, directory, manifest.stat().st_mtime_ns))
    classes = tuple(sorted(labels))
    return [r if r.classes else r.model_copy(update={"classes": classes}) for r in records]


@cache  # runs git once in a process for each version of a manifest
def find_classes_at_import(workspace: Workspace, directory: Path, mtime_ns: int) -> list[str]:
    """Return `classes` in params.yaml at the commit that added the pointer, or else at HEAD."""
    arguments = ("log", "-1", "--format=%H", "--diff-filter=A", "--", str(get_pointer(directory)))
    commit = run_git(workspace, *arguments, check=False)
    if not commit and workspace.params_file.stat().st_mtime_ns <= mtime_ns:
        return workspace.params.classes
    text = run_git(workspace, "show", f"{commit or 'HEAD'}:./params.yaml", check=False)
    try:
        return list(map(str, YAML(typ="safe").load(text)["classes"])) or workspace.params.classes
    except YAMLError, LookupError, TypeError:
        return workspace.params.classes
