"""The paths of the workspace's embedded MLflow store: an SQLite file and an artifact directory."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote

from firemlops.workspace import Workspace


def get_database_path(workspace: Workspace) -> Path:
    return workspace.state / "mlflow" / "mlflow.db"


def build_sqlite_uri(file: Path) -> str:
    """Escape the path, which SQLAlchemy percent-decodes and truncates at `?`."""
    return f"sqlite:///{quote(str(file))}"


def get_tracking_uri(workspace: Workspace) -> str:
    return build_sqlite_uri(get_database_path(workspace))


def get_external_uri(workspace: Workspace) -> str | None:
    """Return `MLFLOW_TRACKING_URI`, unless it is unset or names the embedded store."""
    uri, database = os.environ.get("MLFLOW_TRACKING_URI", ""), get_database_path(workspace)
    prefix, _, path = uri.partition("sqlite:///")
    return uri if prefix or (path and Path(unquote(path)).resolve() != database) else None


def get_artifact_directory(workspace: Workspace) -> Path:
    return workspace.state / "mlflow" / "artifacts"


def get_artifact_root(workspace: Workspace) -> str:
    return get_artifact_directory(workspace).as_uri()


def find_misplaced_database(workspace: Workspace) -> Path | None:
    """Return the file that an unescaped URI selected, if the workspace has no database."""
    database = get_database_path(workspace)
    misplaced = Path(unquote(str(database).partition("?")[0]))
    has_artifacts = get_artifact_directory(workspace).is_dir()
    return misplaced if has_artifacts and misplaced.is_file() and not database.exists() else None


def copy_database(source: Path, target: Path) -> None:
    """Copy in one transaction, so that other connections to either file stay valid."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)
