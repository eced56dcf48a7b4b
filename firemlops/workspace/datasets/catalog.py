"""Loads the catalog from a workspace's manifests and verdicts."""

from collections.abc import Sequence

from firemlops.data.catalog.builder import build_catalog
from firemlops.data.catalog.records import Record
from firemlops.data.catalog.verdicts import ReviewAnnotation, load_active_verdicts
from firemlops.errors import UserError
from firemlops.workspace import Workspace
from firemlops.workspace.datasets import pointers
from firemlops.workspace.datasets.manifests import read_manifest


def read_imported_records(workspace: Workspace) -> list[Record]:
    """Return every source's records without verdicts. An image may occur in several sources."""
    directories = pointers.list_source_directories(workspace)
    for directory in directories:
        pointers.require_checked_out(workspace, directory)
    return [record for directory in directories for record in read_manifest(workspace, directory)]


def load_verdicts(workspace: Workspace) -> dict[str, ReviewAnnotation]:
    pointers.require_pulled(workspace.verdicts)
    return load_active_verdicts(workspace.verdicts)


def load_catalog(workspace: Workspace, imported: Sequence[Record] | None = None) -> list[Record]:
    imported = read_imported_records(workspace) if imported is None else imported
    return build_catalog(imported, load_verdicts(workspace), workspace.params.classes)


def require_labelled_data(
    workspace: Workspace, imported: Sequence[Record] | None = None
) -> list[Record]:
    records = load_catalog(workspace, imported)
    if all(record.boxes is None for record in records):
        raise UserError(
            f"{workspace.sources.parent} holds no labelled images yet. Add a dataset with "
            "`firemlops import PATH`, or try the pipeline on synthetic images with `firemlops demo`"
        )
    return records
