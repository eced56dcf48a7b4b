"""Loads the snapshot of a workspace's data that the review queue must agree with."""

from firemlops.data.catalog.builder import DataSnapshot, build_snapshot
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import load_verdicts, read_imported_records


def load_snapshot(workspace: Workspace) -> DataSnapshot:
    records = read_imported_records(workspace)
    return build_snapshot(records, load_verdicts(workspace), workspace.params.classes)
