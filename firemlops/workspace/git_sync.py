"""A nightly run's commits, pulls and pushes. They preserve the user's files, index and commits."""

from collections.abc import Sequence

from firemlops.data.catalog.inbox import COLLECTED_SOURCE
from firemlops.errors import UserError
from firemlops.workspace import Workspace, versioning
from firemlops.workspace.datasets.ingest import discard_directory
from firemlops.workspace.git import (
    NIGHT_TRAILER,
    RECORDS_DIRECTORY,
    RECORDS_TRAILER,
    NonFastForwardError,
    PushRejectedError,
    fetch_remote,
    get_git_remote,
    get_identity_environment,
    list_git_paths,
    resolve_commit,
    run_git,
    write_tree,
)

_VERDICTS_POINTER, _COLLECTED_POINTER = "data/verdicts.dvc", f"data/sources/{COLLECTED_SOURCE}.dvc"
MANAGED_FILES = ("dvc.lock", "metrics.json", "start.dvc", _VERDICTS_POINTER, _COLLECTED_POINTER)
INPUT_PATTERNS = ("params.yaml", "dvc.yaml", "*.dvc")
_TRAILERS = f"{NIGHT_TRAILER}\n{RECORDS_TRAILER}"
_PUSH_ATTEMPTS = 3


def commit_managed_files(workspace: Workspace, subject: str) -> bool:
    """Return whether there was anything to commit."""
    return _commit_paths(workspace, subject, (*MANAGED_FILES, RECORDS_DIRECTORY))


def commit_records(workspace: Workspace, subject: str) -> None:
    _commit_paths(workspace, subject, [RECORDS_DIRECTORY])


def _commit_paths(workspace: Workspace, subject: str, names: Sequence[str]) -> bool:
    present = [name for name in names if (workspace.root / name).exists()]
    if not (changed := _list_uncommitted(workspace, *present) if present else []):
        return False
    _get_branch(workspace)  # raises on a detached HEAD
    if run_git(workspace, "ls-files", "--unmerged") or resolve_commit(workspace, "MERGE_HEAD"):
        raise UserError("a merge of yours is not finished")
    run_git(workspace, "add", "--", *changed)
    options = ("--quiet", "--only", f"--message={subject}\n\n{_TRAILERS}")
    run_git(workspace, "commit", *options, "--", *changed, env=get_identity_environment(workspace))
    return True


def list_uncommitted_inputs(workspace: Workspace) -> list[str]:
    return _list_uncommitted(workspace, *INPUT_PATTERNS)


def get_remote_commit(workspace: Workspace) -> str:
    """Return the remote's commit of this branch, as of the last fetch or push."""
    remote, branch = get_git_remote(workspace), _get_branch(workspace)
    if not (commit := resolve_commit(workspace, f"refs/remotes/{remote}/{branch}")):
        raise UserError(f"{remote} has no branch {branch}. Run `git push {remote} {branch}`")
    return commit


def pull_commits(workspace: Workspace) -> None:
    if not (remote := get_git_remote(workspace)):
        return
    run_git(workspace, "fetch", "--quiet", remote)
    upstream = get_remote_commit(workspace)
    if not run_git(workspace, "rev-list", f"HEAD..{upstream}"):
        return
    _require_no_user_commits(workspace, upstream)
    changed = _list_changed(workspace, f"HEAD...{upstream}")
    managed = _list_uncommitted(workspace, *MANAGED_FILES, RECORDS_DIRECTORY)
    if conflicts := set(changed) & set(_list_uncommitted(workspace)) - set(managed):
        raise UserError(f"{remote} has changed {', '.join(sorted(conflicts))}, and so have you")
    if _VERDICTS_POINTER in changed:
        versioning.merge_verdict_files(workspace, upstream)
    commit_managed_files(workspace, "Keep the work since the last night")
    target = _create_merge_commit(workspace, upstream, changed)
    # Before the merge, or a kill between the two would leave a removed source in the catalog.
    for pointer in _list_changed(workspace, "--diff-filter=D", "HEAD", target):
        if (file := workspace.root / pointer).parent == workspace.sources and file.suffix == ".dvc":
            discard_directory(workspace, file.with_suffix(""))
    run_git(workspace, "merge", "--quiet", "--ff-only", "--no-autostash", target)


def push_commits(workspace: Workspace) -> None:
    if not (remote := get_git_remote(workspace)):
        return
    upstream = get_remote_commit(workspace)
    if run_git(workspace, "rev-list", f"{upstream}..HEAD"):
        _require_no_user_commits(workspace, upstream)
        try:
            run_git(workspace, "push", "--porcelain", remote, "HEAD")
        except NonFastForwardError:
            raise UserError(f"{remote} has newer commits; the next night merges them") from None


def push_records(workspace: Workspace) -> None:
    """Push the committed registry records only, even if the branches have diverged."""
    if not (remote := get_git_remote(workspace)):
        return
    for attempt in range(1, _PUSH_ATTEMPTS + 1):
        fetch_remote(workspace)
        base, head = get_remote_commit(workspace), resolve_commit(workspace, "HEAD")
        added = _list_changed(workspace, "--diff-filter=A", base, head, "--", RECORDS_DIRECTORY)
        if not added:
            return
        commit, has_other_changes = head, _list_changed(workspace, base, head) != added
        if has_other_changes or resolve_commit(workspace, f"{head}^") != base:
            tree = write_tree(workspace, base, added)
            commit = _create_commit(workspace, tree, "Publish the registry's records", base)
        try:
            refspec = f"{commit}:refs/heads/{_get_branch(workspace)}"
            run_git(workspace, "push", "--porcelain", remote, refspec)
            break
        except PushRejectedError:
            if attempt == _PUSH_ATTEMPTS:
                raise
    if commit != head and not run_git(workspace, "rev-list", f"{head}..{base}"):
        # It changes no file, and keeps the next push of this branch a fast-forward.
        merge = _create_commit(workspace, f"{head}^{{tree}}", "Merge the remote", head, commit)
        run_git(workspace, "update-ref", "HEAD", merge, head)


def _create_commit(workspace: Workspace, tree: str, subject: str, *parents: str) -> str:
    options = [word for parent in parents for word in ("-p", parent)]
    options += ["-m", f"{subject}\n\n{_TRAILERS}"]
    identity = get_identity_environment(workspace)
    return run_git(workspace, "commit-tree", tree, *options, env=identity)


def _create_merge_commit(workspace: Workspace, upstream: str, changed: list[str]) -> str:
    """Merge outside the working tree, which therefore never holds a conflict."""
    if not run_git(workspace, "rev-list", f"{upstream}..HEAD"):
        return upstream
    local_paths = _list_changed(workspace, f"{upstream}...HEAD")
    if (pointer := _COLLECTED_POINTER) in local_paths and pointer in changed:
        raise UserError(f"{pointer} has changed both here and on the remote. Merge it yourself")
    # The local verdicts now include the remote ones. DVC reproduces any other outdated file.
    kept_paths = [path for path in local_paths if path == _VERDICTS_POINTER or path not in changed]
    tree = write_tree(workspace, upstream, kept_paths)
    return _create_commit(workspace, tree, "Merge the remote", "HEAD", upstream)


def _require_no_user_commits(workspace: Workspace, upstream: str) -> None:
    options = ("--invert-grep", f"--grep=^{NIGHT_TRAILER}$")
    if run_git(workspace, "rev-list", *options, f"{upstream}..HEAD"):
        raise UserError("this branch has unpushed commits of yours. Merge and push them yourself")


def _get_branch(workspace: Workspace) -> str:
    if not (name := run_git(workspace, "branch", "--show-current")):
        raise UserError(f"{workspace.root} is on no branch. Run `git switch BRANCH`")
    return name


def _list_uncommitted(workspace: Workspace, *patterns: str) -> list[str]:
    untracked = list_git_paths(
        workspace, "ls-files", "--others", "--exclude-standard", "--", *patterns
    )
    edited = _list_changed(workspace, "HEAD", "--", *patterns)
    return sorted({*untracked, *edited})


def _list_changed(workspace: Workspace, *arguments: str) -> list[str]:
    return list_git_paths(workspace, "diff", "--name-only", "--no-renames", *arguments)
