"""Runs git commands in a workspace."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from uuid import uuid4

from firemlops.core.process_watchdog import get_detached_environment
from firemlops.errors import TransientError, UserError
from firemlops.workspace import Workspace

_TIMEOUT_SECONDS, _FETCH_TIMEOUT_SECONDS = 600, 20
RECORDS_DIRECTORY = "champions"  # the registry's records
NIGHT_TRAILER = "Firemlops: night"
RECORDS_TRAILER = "Firemlops-Records: 1"  # absent from releases that did not record the registry
_NETWORK_COMMANDS = ("fetch", "push", "ls-remote")
FALLBACK_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "firemlops"), ("EMAIL", "firemlops@localhost"))
}


class PushRejectedError(TransientError):
    """The remote refused to update a ref."""


class NonFastForwardError(PushRejectedError):
    """The remote has commits that the pushed commit lacks."""


def run_git(
    workspace: Workspace,
    *arguments: str,
    check: bool = True,
    env: Mapping[str, str] | None = None,
    timeout_seconds: float = _TIMEOUT_SECONDS,
) -> str:
    command = arguments[0]
    error_type = TransientError if command in _NETWORK_COMMANDS else UserError
    try:
        # In a new session, git cannot prompt, and survives a kill long enough to unlock.
        result = subprocess.run(
            ["git", *arguments],
            cwd=workspace.root,
            env={**get_detached_environment(), "GIT_TERMINAL_PROMPT": "0", **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            start_new_session=True,
            timeout=timeout_seconds,
        )
    except subprocess.TimeoutExpired:
        raise error_type(f"`git {command}` timed out after {timeout_seconds} s") from None
    if check and result.returncode:
        # `push --porcelain` prints FLAG, REFS and SUMMARY for each ref, and flags a failure by `!`.
        if rejection := re.search(r"^!\t.*\t(\[rejected\])?", result.stdout, re.MULTILINE):
            error_type = NonFastForwardError if rejection[1] else PushRejectedError
        raise error_type(f"`git {command}` failed in {workspace.root}: {result.stderr.strip()}")
    return result.stdout.strip()


def list_git_paths(
    workspace: Workspace, command: str, *arguments: str, check: bool = True
) -> list[str]:
    output = run_git(workspace, command, "-z", *arguments, check=check)
    return sorted(set(output.split("\0")) - {""})


def get_git_remote(workspace: Workspace) -> str | None:
    name = workspace.params.night.git_remote
    return name if name in run_git(workspace, "remote").splitlines() else None


def get_tracking_ref(workspace: Workspace, remote: str | None) -> str | None:
    """Return the ref of this branch on `remote`. It need not exist."""
    branch = remote and run_git(workspace, "branch", "--show-current", check=False)
    return f"refs/remotes/{remote}/{branch}" if branch else None


def fetch_remote(workspace: Workspace) -> None:
    """Fetch with a short timeout, since a rollback waits for it."""
    if remote := get_git_remote(workspace):
        # A night may be about to read FETCH_HEAD.
        options = ("--quiet", "--no-write-fetch-head")
        run_git(workspace, "fetch", *options, remote, timeout_seconds=_FETCH_TIMEOUT_SECONDS)


def has_unrecorded_night_commits(workspace: Workspace) -> bool:
    options = ("-z", "--format=%B", f"--grep=^{NIGHT_TRAILER}$", "--no-merges")
    log = run_git(workspace, "log", *options, "--", workspace.metrics.name, check=False)
    return any(message and RECORDS_TRAILER not in message for message in log.split("\0"))


def get_identity_environment(workspace: Workspace) -> dict[str, str]:
    """Return the variables that a commit needs if git has no configured identity."""
    is_configured = run_git(workspace, "var", "GIT_COMMITTER_IDENT", check=False)
    return {} if is_configured else FALLBACK_IDENTITY


def commit_all(workspace: Workspace, message: str) -> None:
    """Only for a workspace that firemlops has just created."""
    if not resolve_commit(workspace, "HEAD"):
        # The root commit identifies the workspace, even among those made in the same second.
        message += f"\n\nFiremlops-Nonce: {uuid4().hex}"
    run_git(workspace, "add", "--all")
    identity = get_identity_environment(workspace)
    run_git(workspace, "commit", "--quiet", "--allow-empty", "-m", message, env=identity)


def resolve_commit(workspace: Workspace, revision: str) -> str:
    """Return the commit's hash, or an empty string if `revision` does not exist."""
    options = ("--verify", "--quiet", f"{revision}^{{commit}}")
    return run_git(workspace, "rev-parse", *options, check=False)


def write_tree(
    workspace: Workspace, revision: str, paths: Sequence[str], contents: Mapping[str, str] = {}
) -> str:
    """Write the tree of `revision` with the current `paths` and `contents`, in a separate index."""
    with tempfile.TemporaryDirectory(prefix="firemlops-") as directory:
        env, blob_file = {"GIT_INDEX_FILE": f"{directory}/index"}, Path(directory, "blob")
        run_git(workspace, "read-tree", revision, env=env)
        run_git(workspace, "update-index", "--add", "--remove", "--", *paths, env=env)
        for path, content in contents.items():
            blob_file.write_text(content)
            blob = run_git(workspace, "hash-object", "-w", str(blob_file))
            run_git(workspace, "update-index", "--cacheinfo", "100644", blob, path, env=env)
        return run_git(workspace, "write-tree", env=env)
