"""Opens a workspace's registry: prepares the MLflow store, then applies the records from git."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException

from firemlops.errors import TransientError, UserError
from firemlops.registry import embedded, mlflow_internals
from firemlops.registry.artifacts import Registry
from firemlops.registry.metadata import RegistryMetadata, create_setup_lock
from firemlops.registry.misplaced import recover_misplaced_database
from firemlops.registry.ownership import resolve_model_name
from firemlops.registry.replication import import_records
from firemlops.registry.versions import Version
from firemlops.workspace import Workspace

__all__ = ["Registry", "Version", "open_registry"]


@contextmanager
def open_registry(workspace: Workspace, needs_history: bool = True) -> Iterator[Registry]:
    """If `needs_history` is false, a registry with a champion opens despite unreadable records."""
    try:
        with create_setup_lock(workspace):
            registry = _connect_registry(workspace)
        try:
            import_records(registry)
        except UserError:
            if needs_history or not registry.get_champion():
                raise
        yield registry
    except MlflowException as error:
        # MLflow also reports an unreachable server as status 500.
        error_type = TransientError if error.get_http_status_code() >= 500 else UserError
        raise error_type(f"MLflow: {error.message}") from None


def _connect_registry(workspace: Workspace) -> Registry:
    name = workspace.params.registry.name
    if uri := embedded.get_external_uri(workspace):
        return Registry(workspace, resolve_model_name(RegistryMetadata(workspace, name, uri)), uri)
    database, root = embedded.get_database_path(workspace), embedded.get_artifact_root(workspace)
    recover_misplaced_database(workspace)
    mlflow_internals.upgrade_schema(database)
    mlflow_internals.ensure_default_experiment(database, root)
    registry = Registry(workspace, name, embedded.get_tracking_uri(workspace))
    experiment = registry.client.get_experiment_by_name(name)
    if experiment and experiment.artifact_location != root:  # the workspace was moved or copied
        mlflow_internals.relocate_artifacts(database, experiment.artifact_location, root)
    return registry
