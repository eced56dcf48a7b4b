"""Selects a workspace's Prefect server. Prefect reads these variables when it is imported."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from firemlops.core.files import read_json
from firemlops.workspace import Workspace
from firemlops.workspace.credentials import ensure_login, restrict_state_directory

TAG = "firemlops"
HEARTBEAT_ENVIRONMENT = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}  # Prefect's minimum


def get_up_lock(workspace: Workspace) -> FileLock:
    return FileLock(workspace.state / "up.lock")


def get_addresses_file(workspace: Workspace) -> Path:
    return workspace.state / "up.json"


def read_server_addresses(workspace: Workspace) -> dict[str, str]:
    """Return the URLs of the servers that `up` uses, or {} if it is not running."""
    try:
        with get_up_lock(workspace).acquire(timeout=0):
            return {}
    except Timeout:
        return read_json(file) if (file := get_addresses_file(workspace)).exists() else {}


def configure_prefect(workspace: Workspace, local_address: str | None = None) -> None:
    """Select PREFECT_API_URL's server, else the one that `up` runs, else a temporary one."""
    restrict_state_directory(workspace)
    settings = HEARTBEAT_ENVIRONMENT | {"PREFECT_HOME": str(workspace.state / "prefect")}
    if not os.environ.get("PREFECT_API_URL"):
        # Any client of the API can make its worker run a command, so the API needs a password.
        password = os.environ.get("PREFECT_API_AUTH_STRING") or ensure_login(workspace)
        settings |= dict.fromkeys(
            ("PREFECT_API_AUTH_STRING", "PREFECT_SERVER_API_AUTH_STRING"), password
        )
        if address := local_address or read_server_addresses(workspace).get("prefect"):
            os.environ["PREFECT_API_URL"] = f"{address}/api"
    for name, value in settings.items():
        os.environ.setdefault(name, value)
    # Prefect puts this path in a URL unquoted, where SQLAlchemy decodes `%` and stops at `?`.
    if re.search("[%?]", home := os.environ["PREFECT_HOME"]) and not _has_database_variable():
        url = f"sqlite+aiosqlite:///{quote(home)}/prefect.db"
        os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = url


def has_prefect_database(workspace: Workspace) -> bool:
    home = os.environ.get("PREFECT_HOME") or workspace.state / "prefect"
    return _has_database_variable() or Path(home, "prefect.db").exists()


def _has_database_variable() -> bool:
    return any(re.match("PREFECT_.*_DATABASE_(CONNECTION_URL|DRIVER)", key) for key in os.environ)
