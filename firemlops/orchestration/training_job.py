"""The flow that a GPU pool's worker runs: check out a commit, pull, train and push."""

import os
import shutil
from pathlib import Path

from platformdirs import user_cache_path
from prefect import flow
from prefect.states import Completed, Failed, State

from firemlops.core.files import compute_json_digest
from firemlops.errors import TransientError, UserError, redact_credentials
from firemlops.orchestration.recovery import recover_interrupted_run
from firemlops.stages.code_digest import compute_code_digest
from firemlops.stages.reproduction import reproduce_stages
from firemlops.training.settings import ROLES
from firemlops.workspace import Workspace, versioning
from firemlops.workspace.git import (
    FALLBACK_IDENTITY,
    RECORDS_DIRECTORY,
    list_git_paths,
    resolve_commit,
    run_git,
    write_tree,
)

JOB_BRANCH, RESULT_BRANCH = "refs/heads/firemlops-job", "refs/heads/firemlops-result"
TRANSIENT_STATE = "TransientFailure"  # the name of a failed state after which a retry may succeed
# Environment variables, since flow parameters would expose a token to all who can see the run.
REPOSITORY_VARIABLE, WORKER_DIRECTORY_VARIABLE = "FIREMLOPS_REPOSITORY", "FIREMLOPS_WORKER_DIR"


@flow(name="train")
def train(commit: str, code: str) -> State:
    if code != (worker_code := compute_code_digest(*ROLES)):
        raise UserError(
            f"training code digest mismatch: the night sent {code[:12]}, but this worker has "
            f"{worker_code[:12]}. Install the same firemlops release on both"
        )
    if not (repository := os.environ.get(REPOSITORY_VARIABLE)):
        raise UserError(f"this worker has no {REPOSITORY_VARIABLE}. Use `firemlops worker`")
    parent = os.environ.get(WORKER_DIRECTORY_VARIABLE) or user_cache_path("firemlops") / "worker"
    # A subdirectory, since its files are overwritten.
    name = f"firemlops-{compute_json_digest(redact_credentials(repository))[:12]}"
    workspace = Workspace(Path(parent, name))
    with workspace.acquire_writer_lock(timeout_seconds=-1):
        run_git(workspace, "init", "--quiet")
        try:
            with recover_interrupted_run(workspace):
                _run_job(workspace, repository, commit)
        except TransientError as error:
            return Failed(name=TRANSIENT_STATE, message=str(error))
    return Completed()


def _run_job(workspace: Workspace, repository: str, commit: str) -> None:
    _check_out_job(workspace, repository, commit)
    if (device := workspace.params.train.device) == "cuda":
        from firemlops.training.hardware import choose_device

        choose_device(device)  # fails before the pull if there is no GPU
    if not versioning.get_default_remote(workspace):
        raise UserError("the pushed branch names no DVC remote. Commit and push .dvc/config")
    _pull_inputs(workspace)
    reproduce_stages(workspace, "student")
    versioning.push_data(workspace)
    options = (write_tree(workspace, commit, ["dvc.lock"]), "-p", commit, "-m", "Training result")
    result = run_git(workspace, "commit-tree", *options, env=FALLBACK_IDENTITY)
    run_git(workspace, "push", "--quiet", "--force", repository, f"{result}:{RESULT_BRANCH}")


def _check_out_job(workspace: Workspace, repository: str, commit: str) -> None:
    run_git(workspace, "fetch", "--quiet", repository, JOB_BRANCH)
    if resolve_commit(workspace, "FETCH_HEAD") != commit:
        raise UserError(f"the branch {JOB_BRANCH} of {repository} is not this job's commit")
    run_git(workspace, "checkout", "--quiet", "--force", "--detach", commit)


def _pull_inputs(workspace: Workspace) -> None:
    for directory in (*workspace.sources.glob("*/"), workspace.verdicts, workspace.start_directory):
        if not directory.with_suffix(".dvc").exists():
            shutil.rmtree(directory, ignore_errors=True)
    pointers = list_git_paths(workspace, "ls-files", "*.dvc", f":!{RECORDS_DIRECTORY}")
    versioning.pull_targets(workspace, *pointers, force=True)
    # An unchanged teacher need not train again.
    versioning.pull_targets(workspace, "dvc.yaml", force=True, allow_missing=True)
