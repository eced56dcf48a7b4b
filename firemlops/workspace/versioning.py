"""Tracks, pulls and pushes data through DVC, in-process: each `dvc` command costs a second."""

import logging
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path, PurePosixPath
from typing import Any

from firemlops.core.files import write_atomically
from firemlops.errors import TransientError, UserError
from firemlops.workspace import Workspace
from firemlops.workspace.git import list_git_paths, run_git

# Plain `dvc` commands read this too, so they also stay off the network.
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n    autostage = true\n"


@contextmanager
def open_dvc(workspace: Workspace, command: str, uses_remote: bool = False) -> Iterator[Any]:
    from dvc.config import ConfigError
    from dvc.exceptions import DvcException
    from dvc.lock import LockError
    from dvc.repo import Repo

    try:
        with chdir(workspace.root), Repo() as repo:
            yield repo
    except UserError:
        raise
    except Exception as error:  # each kind of remote has its own exception types
        if not (uses_remote or isinstance(error, DvcException)):
            raise
        # DVC raises its base class when it refuses to act, as on unsaved files.
        is_permanent = isinstance(error, ConfigError) or type(error) is DvcException
        is_transient = (uses_remote and not is_permanent) or isinstance(error, LockError)
        error_type = TransientError if is_transient else UserError
        raise error_type(f"`dvc {command}` stopped: {error}") from None


def init_repository(workspace: Workspace) -> None:
    from dvc.repo import Repo

    run_git(workspace, "init", "--quiet")
    logging.getLogger("dvc").setLevel(logging.WARNING)  # suppresses its welcome message
    Repo.init(str(workspace.root)).close()
    (workspace.root / ".dvc" / "config").write_text(_DVC_CONFIG)
    link_scripts(workspace)


def track_directory(workspace: Workspace, directory: Path) -> None:
    with open_dvc(workspace, f"add {directory}") as repo:
        # Relinking replaces each file, which is needed only if cache.type is a link type.
        repo.add(str(directory), relink=bool(repo.config["cache"].get("type")))


def untrack_directory(workspace: Workspace, directory: Path) -> None:
    """The files stay in DVC's cache, for the commits that point to them."""
    if (pointer := directory.with_suffix(".dvc")).exists():
        with open_dvc(workspace, f"remove {pointer}") as repo:
            repo.remove(str(pointer))


def get_default_remote(workspace: Workspace) -> str | None:
    from dvc.config import Config

    return Config(str(workspace.root / ".dvc"))["core"].get("remote")


def pull_targets(workspace: Workspace, *targets: str, **options: bool) -> None:
    """Without `force`, DVC raises an error rather than overwrite an edited file."""
    if get_default_remote(workspace):
        with open_dvc(workspace, "pull", uses_remote=True) as repo:
            repo.pull(list(targets), **options)


def pull_data(workspace: Workspace) -> None:
    if sources := sorted(map(str, workspace.sources.glob("*.dvc"))):
        pull_targets(workspace, *sources)
    merge_verdict_files(workspace)
    # Outputs that cannot be pulled are reproduced.
    targets = [name for name in ("dvc.yaml", "start.dvc") if (workspace.root / name).exists()]
    if (workspace.root / "dvc.lock").exists():
        with suppress(UserError):
            pull_targets(workspace, *targets, allow_missing=True)


def merge_verdict_files(workspace: Workspace, revision: str | None = None) -> None:
    """Add the verdict files of `revision` to the local ones, which `dvc pull` would delete."""
    from dvc.api import DVCFileSystem

    directory = workspace.verdicts
    if revision or directory.with_suffix(".dvc").exists():
        with open_dvc(workspace, f"pull {directory}", uses_remote=True):
            file_system = DVCFileSystem(str(workspace.root), rev=revision)
            relative_path = str(directory.relative_to(workspace.root))
            for path in file_system.ls(relative_path, False, dvc_only=True):
                if not (file := directory / PurePosixPath(path).name).exists():
                    write_atomically(file, file_system.read_bytes(path))
            file_system.close()
    if any(directory.glob("*.jsonl")):
        track_directory(workspace, directory)


def push_data(workspace: Workspace, *pointers: str) -> None:
    """Fail unless the remote then has the data of `pointers` (by default, every .dvc file)."""
    if not get_default_remote(workspace) or _push_targets(workspace, *pointers):
        return
    options = ("--cached", "--others", "--exclude-standard")
    for pointer in pointers or list_git_paths(workspace, "ls-files", *options, "*.dvc"):
        if not (workspace.root / pointer).exists():
            continue
        with open_dvc(workspace, f"commit {pointer}") as repo:
            (stage,) = repo.stage.collect(pointer)
            if not any(output.workspace_status() for output in stage.outs):
                repo.commit(pointer, relink=False)  # refills the cache from the unchanged files
        if not _push_targets(workspace, pointer):
            raise UserError(
                f"the data of {pointer} is not in the workspace, DVC's cache or the remote. "
                "Run `dvc push` where it was added"
            )


def _push_targets(workspace: Workspace, *targets: str) -> bool:
    """Return whether the cache had every file. DVC only logs a warning for a missing one."""
    logger, handler = logging.getLogger("dvc_data.index.fetch"), BufferingHandler(sys.maxsize)
    logger.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        with open_dvc(workspace, "push", uses_remote=True) as repo:
            repo.push(list(targets) or None)
    finally:
        logger.removeHandler(handler)
    return not handler.buffer


def link_scripts(workspace: Workspace) -> None:
    """dvc.yaml looks here for `firemlops` when no virtual environment is active."""
    link = workspace.state / "bin"
    workspace.state.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(sysconfig.get_path("scripts"))
