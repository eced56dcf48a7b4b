"""Every use of MLflow's tables and private modules. Its public API has no equivalent of these."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import mlflow
import mlflow.db
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.store.db.utils import _get_latest_schema_revision

from firemlops.errors import UserError
from firemlops.registry.embedded import build_sqlite_uri, copy_database

_ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
_get_expected_revision = cache(_get_latest_schema_revision)


def upload_artifacts(directory: Path, artifact_uri: str, tracking_uri: str) -> None:
    get_artifact_repository(artifact_uri, tracking_uri).log_artifacts(str(directory))


def delete_artifacts(artifact_uri: str, tracking_uri: str) -> None:
    repository = get_artifact_repository(artifact_uri, tracking_uri)
    if not isinstance(repository, LocalArtifactRepository):
        repository.delete_artifacts()
    elif Path(repository.artifact_dir).exists():
        shutil.rmtree(repository.artifact_dir)  # its own method percent-decodes the path twice


def relocate_artifacts(database: Path, old_root: str, new_root: str) -> None:
    """Replace the prefix `old_root` of every artifact URI. MLflow stores them as absolute paths."""
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for table, column in _ARTIFACT_COLUMNS.items():
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old_root, "new": new_root},
            )


def upgrade_schema(database: Path) -> None:
    """Create or migrate `database`. Migrations are not transactional, so they run on a copy."""
    if (revision := read_schema_revision(database)) == _get_expected_revision():
        return
    with tempfile.TemporaryDirectory(dir=database.parent) as temporary_directory:
        copy_database(database, migrated := Path(temporary_directory, database.name))
        try:
            mlflow.db.upgrade.main([build_sqlite_uri(migrated)], standalone_mode=False)
        except Exception as error:  # each migration may raise its own type
            raise UserError(
                f"{database} has the schema revision {revision}, which MLflow {mlflow.__version__} "
                f"cannot migrate to {_get_expected_revision()}: {error}. The file is unchanged. If "
                "a later MLflow wrote it, install that version"
            ) from None
        if revision:
            copy_database(database, database.with_name(f"backup-{revision}.db"))
        copy_database(migrated, database)


def ensure_default_experiment(database: Path, artifact_root: str) -> None:
    """MlflowClient would create it in the working directory, and not escape that path in SQL."""
    if not _execute_query(database, "SELECT 1 FROM experiments WHERE experiment_id = 0"):
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        SqlAlchemyStore(build_sqlite_uri(database), artifact_root)  # percent-encoded, so no quotes


def read_schema_revision(database: Path) -> str | None:
    """Return None if `database` has no MLflow schema."""
    if not _execute_query(database, "PRAGMA table_info(alembic_version)"):
        return None
    return _execute_query(database, "SELECT max(version_num) FROM alembic_version")[0][0]


def _execute_query(database: Path, statement: str) -> list[tuple[str | None]]:
    try:
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            return connection.execute(statement).fetchall()
    except sqlite3.DatabaseError as error:
        raise UserError(f"{database} cannot be read as an SQLite database: {error}") from None
