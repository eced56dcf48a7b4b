"""Pushes the champion and its history to the git and DVC remotes."""

from firemlops.registry.records import RecordStore
from firemlops.registry.replication import export_records
from firemlops.registry.store import open_registry
from firemlops.workspace import Workspace, git_sync, versioning


def publish_registry(workspace: Workspace, subject: str) -> None:
    """Export the records, commit them with `subject`, and push. It needs no workspace lock."""
    with open_registry(workspace) as registry:
        export_records(registry)
    git_sync.commit_records(workspace, subject)
    # Push the files first, so that no published record refers to a model that cannot be pulled.
    if pointers := RecordStore(workspace).list_unpublished_pointers():
        versioning.push_data(workspace, *pointers)
    git_sync.push_records(workspace)
