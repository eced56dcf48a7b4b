"""The secrets of a workspace's local servers, and the directory that contains them."""

import secrets
from pathlib import Path

from filelock import FileLock

from firemlops.workspace import Workspace


def restrict_state_directory(workspace: Workspace) -> None:
    """Make `.firemlops/` owner-only: its databases and logs contain tokens and webhook URLs."""
    workspace.state.mkdir(exist_ok=True)
    if (mode := workspace.state.stat().st_mode) & 0o077:
        workspace.state.chmod(mode & ~0o077)


def generate_token() -> str:
    return secrets.token_urlsafe(24)


def get_login_file(workspace: Workspace) -> Path:
    return workspace.state / "prefect" / "password"


def ensure_login(workspace: Workspace) -> str:
    """Return the `USER:PASSWORD` of the local Prefect and MLflow servers, generated once."""
    file = get_login_file(workspace)
    with FileLock(file.with_suffix(".lock")):
        file.touch(0o600)
        if not file.read_text():
            file.write_text(f"admin:{generate_token()}")
        return file.read_text().strip()
