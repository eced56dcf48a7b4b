"""Upgrades the working tree, the index and HEAD separately, so uncommitted edits stay so."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from firemlops import __version__
from firemlops.core.files import write_atomically
from firemlops.errors import UserError
from firemlops.workspace import Workspace
from firemlops.workspace.git import (
    NIGHT_TRAILER,
    RECORDS_TRAILER,
    get_identity_environment,
    resolve_commit,
    run_git,
)
from firemlops.workspace.stale_locks import require_unlocked_index
from firemlops.workspace.templates import (
    TEMPLATE_LOCK,
    UPGRADED_FILES,
    is_source_checkout,
    read_template_lock,
    write_template_lock,
)
from firemlops.workspace.upgrade.files import Change, merge_file, read_if_exists, upgrade_files


def require_upgradable(workspace: Workspace) -> None:
    read_template_lock(workspace.root)  # refuses a later release
    require_unlocked_index(workspace)
    if run_git(workspace, "ls-files", "--unmerged") or resolve_commit(workspace, "MERGE_HEAD"):
        raise UserError(
            f"{workspace.root} has an unfinished git merge. Nothing was changed; finish or abort "
            "it, then run `firemlops upgrade` again"
        )


def upgrade_repository(workspace: Workspace) -> tuple[list[Change], str | None]:
    """Return the changes to the working tree, and the new commit if there is one."""
    if is_source_checkout(workspace):
        return [], None
    changes, commit = upgrade_files(workspace), _commit_upgrade(workspace)
    # Last: until it is written, another call resumes this upgrade and reports all of it.
    if write_template_lock(workspace.root):
        changes.append(Change("file", TEMPLATE_LOCK, ""))
    return changes, commit


def _commit_upgrade(workspace: Workspace) -> str | None:
    if not (head := resolve_commit(workspace, "HEAD")):
        return None
    _upgrade_index(workspace, {})
    with tempfile.TemporaryDirectory(prefix="firemlops-") as directory:
        index = {"GIT_INDEX_FILE": str(Path(directory, "index"))}
        run_git(workspace, "read-tree", head, env=index)
        if not _upgrade_index(workspace, index):
            return None
        tree = run_git(workspace, "write-tree", env=index)
    subject = f"Upgrade the workspace to firemlops {__version__}"
    # A nightly run pulls and pushes only while all unpushed commits have its trailers.
    options = ("-p", head, "-m", subject, "-m", f"{NIGHT_TRAILER}\n{RECORDS_TRAILER}")
    identity = get_identity_environment(workspace)
    commit = run_git(workspace, "commit-tree", tree, *options, env=identity)
    run_git(workspace, "update-ref", "-m", subject, "HEAD", commit, head, env=identity)
    return commit


def _upgrade_index(workspace: Workspace, env: Mapping[str, str]) -> bool:
    """Upgrade the files in the index that `env` selects, atomically. Return whether any changed."""
    with tempfile.TemporaryDirectory(prefix="firemlops-") as temporary_directory:
        directory, changed_names = Path(temporary_directory), []
        names = run_git(workspace, "ls-files", *UPGRADED_FILES, TEMPLATE_LOCK, env=env).split()
        run_git(workspace, "checkout-index", f"--prefix={directory}/", *names, env=env)
        executable_names = [name for name in names if os.access(directory / name, os.X_OK)]
        for name in UPGRADED_FILES:
            original = read_if_exists(directory / name)
            if (content := merge_file(directory, name, original)[0]) != original:
                write_atomically(directory / name, content)
                changed_names.append(name)
        changed_names += [TEMPLATE_LOCK] * write_template_lock(directory)
        entries = []
        for name in changed_names:
            blob = run_git(workspace, "hash-object", "-w", f"--path={name}", str(directory / name))
            mode = "100755" if name in executable_names else "100644"
            entries += ["--cacheinfo", mode, blob, name]
    if entries:
        run_git(workspace, "update-index", "--add", *entries, env=env)
    return bool(entries)
