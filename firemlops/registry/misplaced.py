"""Recovers a database that an earlier release's unescaped SQLite URI put outside the workspace."""

import tempfile
from dataclasses import replace
from pathlib import Path

from mlflow import MlflowClient

from firemlops.errors import UserError
from firemlops.registry import embedded, history, mlflow_internals
from firemlops.registry.metadata import RegistryMetadata
from firemlops.workspace import Workspace


def recover_misplaced_database(workspace: Workspace) -> None:
    """Copy it in, without the versions of other workspaces, which may still need the original."""
    misplaced = embedded.find_misplaced_database(workspace)
    try:
        if not (misplaced and mlflow_internals.read_schema_revision(misplaced)):
            return
    except UserError:  # an unrelated file has that path
        return
    database = embedded.get_database_path(workspace)
    with tempfile.TemporaryDirectory(dir=database.parent) as temporary_directory:
        embedded.copy_database(misplaced, copy := Path(temporary_directory, database.name))
        mlflow_internals.upgrade_schema(copy)
        uri, artifacts = embedded.build_sqlite_uri(copy), embedded.get_artifact_directory(workspace)
        versions = MlflowClient(uri, uri).search_model_versions()
        foreign = [v for v in versions if not (artifacts / str(v.run_id)).is_dir()]
        for name in {version.name for version in foreign}:
            numbers = {int(version.version) for version in foreign if version.name == name}
            _delete_versions(RegistryMetadata(workspace, name, uri), numbers)
        if len(foreign) < len(versions):
            copy.replace(database)


def _delete_versions(registry: RegistryMetadata, numbers: set[int]) -> None:
    """Delete the versions `numbers`, and the alias changes to them."""
    changes, champion = [], None
    for change in history.list_alias_changes(registry):
        if change.version not in (*numbers, champion):
            changes.append(replace(change, previous=champion))
            champion = change.version
    with registry.lock_alias():
        history.replace_alias_changes(registry, changes)
    for number in numbers:
        registry.client.delete_model_version(registry.name, str(number))
