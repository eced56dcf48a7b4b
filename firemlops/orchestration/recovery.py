"""Repairs what a run leaves behind when it is killed or runs out of disk space."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from firemlops.core.yaml_files import read_yaml
from firemlops.errors import UserError
from firemlops.workspace import Workspace
from firemlops.workspace.git import run_git
from firemlops.workspace.git_sync import MANAGED_FILES
from firemlops.workspace.stale_locks import clear_stale_locks

MIN_FREE_BYTES = 200 * 2**20


@contextmanager
def recover_interrupted_run(workspace: Workspace) -> Iterator[None]:
    """The caller holds the writer lock."""
    if (free_bytes := shutil.disk_usage(workspace.root).free) < MIN_FREE_BYTES:
        raise UserError(
            f"the disk of {workspace.root} has {free_bytes >> 20} MiB free; a night needs "
            f"{MIN_FREE_BYTES >> 20} MiB to start"
        )
    if (marker := workspace.state / "unfinished").exists():
        clear_stale_locks(workspace)
        for name in MANAGED_FILES:
            if _is_truncated(file := workspace.root / name):
                file.unlink()
                run_git(workspace, "checkout", "HEAD", "--", name, check=False)
    marker.touch()
    yield
    marker.unlink()


def _is_truncated(file: Path) -> bool:
    """DVC does not write atomically. A file with merge conflict markers is left to the user."""
    if not file.exists() or b"\n=======" in file.read_bytes():
        return False
    try:
        return not read_yaml(file)
    except UserError:
        return True
