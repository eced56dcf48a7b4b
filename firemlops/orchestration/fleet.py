"""Submits a training to a work pool as a git commit, and pulls its result through DVC."""

import json
import time
from contextlib import suppress
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State, StateType
from prefect.states import Cancelled, Cancelling

from firemlops.core.files import write_atomically
from firemlops.errors import TransientError, UserError
from firemlops.orchestration.deployments import deploy_training_flow, has_worker
from firemlops.orchestration.flow_runs import list_runs
from firemlops.orchestration.training_job import JOB_BRANCH, RESULT_BRANCH, TRANSIENT_STATE
from firemlops.stages.code_digest import compute_code_digest
from firemlops.stages.reproduction import DeadlineError, list_outdated_stages, reproduce_stages
from firemlops.training.settings import ROLES
from firemlops.workspace import Workspace, git_sync, versioning
from firemlops.workspace.git import FALLBACK_IDENTITY, list_git_paths, run_git, write_tree
from firemlops.workspace.templates import TEMPLATE_LOCK

_POLL_SECONDS, _WORKER_TIMEOUT_SECONDS = 2, 300
_ACTIVE_STATES = (StateType.SCHEDULED, StateType.PENDING, StateType.RUNNING)
# An upgrade's commit may not have been pushed.
_TEMPLATE_FILES = (TEMPLATE_LOCK, ".gitignore", ".dvcignore")


def require_pool_remote(workspace: Workspace) -> str:
    """Return the git remote from which a pool fetches its jobs."""
    remote = git_sync.get_git_remote(workspace)
    if not (remote and versioning.get_default_remote(workspace)):
        raise UserError("night.gpu_pool in params.yaml needs night.git_remote and a DVC remote")
    return remote


def train_on_pool(workspace: Workspace, deadline: float | None) -> None:
    remote = require_pool_remote(workspace)
    reproduce_stages(workspace, "validate")
    if not list_outdated_stages(workspace, *ROLES):
        return
    commit = _commit_inputs(workspace)
    versioning.push_data(workspace)
    run_git(workspace, "push", "--quiet", "--force", remote, f"{commit}:{JOB_BRANCH}")
    with get_client(sync_client=True) as client:
        run_id = _submit_job(client, workspace, commit)
        state = _wait_for_job(client, run_id, str(workspace.params.night.gpu_pool), deadline)
    if not state.is_completed():
        is_transient = state.is_crashed() or state.name == TRANSIENT_STATE
        error_type = TransientError if is_transient else UserError
        raise error_type(f"the training on the work pool ended as {state.name}: {state.message}")
    _pull_result(workspace, remote, commit)


def _commit_inputs(workspace: Workspace) -> str:
    """Commit the remote branch's tree with the local pipeline inputs, on no local branch."""
    base = git_sync.get_remote_commit(workspace)
    patterns = (*git_sync.INPUT_PATTERNS, *git_sync.MANAGED_FILES, *_TEMPLATE_FILES)
    options = ("--cached", "--others", "--exclude-standard", f"--with-tree={base}")
    paths = list_git_paths(workspace, "ls-files", *options, "--", *patterns)
    # params.yaml may have been edited since the run read it. JSON is valid YAML.
    settings = json.dumps(workspace.params.to_document(), indent=2, ensure_ascii=False)
    tree = write_tree(workspace, base, paths, {"params.yaml": settings})
    # With fixed metadata, equal inputs give an equal hash, by which a later run finds its job.
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00Z")
    env = FALLBACK_IDENTITY | dates
    return run_git(workspace, "commit-tree", "--no-gpg-sign", tree, "-m", "Training job", env=env)


def _submit_job(client: SyncPrefectClient, workspace: Workspace, commit: str) -> UUID:
    """Reuse the equal job of a killed run if it is still active, and cancel any other."""
    deployment = deploy_training_flow(client, workspace.params)
    parameters = {"commit": commit, "code": compute_code_digest(*ROLES)}
    for run in list_runs(client, _ACTIVE_STATES, deployment_id={"any_": [deployment]}):
        if run.parameters == parameters:
            return run.id
        _cancel_job(client, run.id)
    return client.create_flow_run_from_deployment(deployment, parameters=parameters).id


def _wait_for_job(
    client: SyncPrefectClient, run_id: UUID, pool: str, deadline: float | None
) -> State:
    last_worker_time = time.time()
    while not deadline or time.time() < deadline:
        with suppress(httpx.HTTPError):  # the training continues while Prefect restarts
            state = client.read_flow_run(run_id).state
            if state and state.is_final():
                return state
            if not (state and state.is_scheduled()) or has_worker(client, pool):
                last_worker_time = time.time()
            elif time.time() - last_worker_time > _WORKER_TIMEOUT_SECONDS:
                _cancel_job(client, run_id)
                raise UserError(f"the work pool {pool} has no worker. Start `firemlops worker`")
        time.sleep(_POLL_SECONDS)
    _cancel_job(client, run_id)
    raise DeadlineError


def _cancel_job(client: SyncPrefectClient, run_id: UUID) -> None:
    state = client.read_flow_run(run_id).state
    is_scheduled = state and state.is_scheduled()
    client.set_flow_run_state(run_id, Cancelled() if is_scheduled else Cancelling())


def _pull_result(workspace: Workspace, remote: str, commit: str) -> None:
    run_git(workspace, "fetch", "--quiet", remote, RESULT_BRANCH)
    if run_git(workspace, "rev-parse", "FETCH_HEAD^") != commit:
        raise TransientError(f"{RESULT_BRANCH} on {remote} holds the result of another training")
    lock = run_git(workspace, "show", "FETCH_HEAD:dvc.lock")
    write_atomically(workspace.root / "dvc.lock", lock + "\n")
    versioning.pull_targets(workspace, *ROLES, force=True)
    # Otherwise `dvc repro` would silently train again on this machine.
    if stale := list_outdated_stages(workspace, *ROLES):
        raise UserError(
            f"the worker's {stale[0]} has other inputs than this workspace. See `dvc status`"
        )
