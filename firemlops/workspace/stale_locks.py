"""Deletes the lock files that a killed git or DVC process leaves."""

import time
from pathlib import Path

import psutil

from firemlops.errors import UserError
from firemlops.workspace import Workspace
from firemlops.workspace.git import run_git

# An editor's embedded git library takes the lock too, but for milliseconds.
_STALE_AFTER_SECONDS = 2


def clear_stale_locks(workspace: Workspace) -> None:
    clear_stale_index_lock(workspace)
    # DVC's rwlock names process IDs, which a restarted container reuses.
    if not _is_git_or_dvc_running(workspace):
        (workspace.root / ".dvc" / "tmp" / "rwlock").unlink(missing_ok=True)


def clear_stale_index_lock(workspace: Workspace) -> Path | None:
    """Return the lock file of git's index if a running process may hold it."""
    lock = workspace.root / run_git(workspace, "rev-parse", "--git-path", "index.lock")
    if not (modified := _get_modification_time(lock)):
        return None
    time.sleep(min(max(modified + _STALE_AFTER_SECONDS - time.time(), 0), _STALE_AFTER_SECONDS))
    if not _is_git_or_dvc_running(workspace) and _get_modification_time(lock) == modified:
        lock.unlink(missing_ok=True)
    return lock if lock.exists() else None


def require_unlocked_index(workspace: Workspace) -> None:
    """DVC stages each pointer that it writes, and fails after writing it if the index is locked."""
    if lock := clear_stale_index_lock(workspace):
        raise UserError(
            f"{lock} exists, and a git or DVC process is running in {workspace.root}. "
            "Nothing was changed; try again when that process ends"
        )


def _is_git_or_dvc_running(workspace: Workspace) -> bool:
    return any(
        {"git", "dvc"} & {Path(word).name for word in (process.info["cmdline"] or ())[:4]}
        and Path(process.info["cwd"] or "/").is_relative_to(workspace.root)
        for process in psutil.process_iter(["cmdline", "cwd"])
    )


def _get_modification_time(file: Path) -> float | None:
    try:
        return file.stat().st_mtime
    except FileNotFoundError:
        return None
