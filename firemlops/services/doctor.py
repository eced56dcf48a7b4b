"""Checks the prerequisites of a nightly run, and names each fix. It changes nothing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version
from typing import Literal

from packaging.requirements import Requirement

from firemlops import __version__
from firemlops.errors import UserError, redact_credentials
from firemlops.orchestration.flow_runner import check_server
from firemlops.orchestration.prefect_settings import configure_prefect, read_server_addresses
from firemlops.review.mongod import get_mongod_install_directory
from firemlops.workspace import Workspace, git_sync, versioning
from firemlops.workspace.git import get_git_remote, run_git
from firemlops.workspace.templates import require_current_templates

_MIN_FREE_BYTES = 2 * 2**30


@dataclass(frozen=True)
class DiagnosticResult:
    name: str
    state: Literal["ok", "advice", "problem"]
    detail: str
    fix: str | None = None


class _Advice(Exception):
    """An optional feature is not set up. The arguments are the detail and the fix."""


class _Problem(Exception):
    """A failure whose fix is not its check's default. The arguments are the detail and the fix."""


def run_diagnostics(workspace: Workspace) -> Iterator[DiagnosticResult]:
    _ = workspace.params  # an invalid file is one error, not a problem in every check
    configure_prefect(workspace)
    # An unreachable server is a result, so it is not retried.
    os.environ.update(MLFLOW_HTTP_REQUEST_MAX_RETRIES="0", PREFECT_CLIENT_MAX_RETRIES="0")
    for name, (check, fix) in _CHECKS.items():
        try:
            yield DiagnosticResult(name, "ok", check(workspace))
        except _Advice as advice:
            yield DiagnosticResult(name, "advice", *advice.args)
        except _Problem as problem:
            yield DiagnosticResult(name, "problem", *problem.args)
        except Exception as error:  # any library's error is this check's result
            yield DiagnosticResult(name, "problem", redact_credentials(str(error)), fix)


def _check_versions(workspace: Workspace) -> str:
    mismatches = []
    for requirement in map(Requirement, requires("firemlops") or ()):
        try:
            actual = version(requirement.name)
        except PackageNotFoundError:
            actual = None
        if not requirement.marker and not (actual and requirement.specifier.contains(actual, True)):
            mismatches.append(f"{requirement} is required, but {actual or 'none'} is installed")
    if mismatches:
        raise UserError("; ".join(mismatches))
    return f"firemlops {__version__}, {run_git(workspace, '--version')}"


def _check_flow(workspace: Workspace) -> str:
    require_current_templates(workspace)
    if not (workspace.root / "flows" / "nightly.py").exists():
        raise _Problem("flows/nightly.py does not exist", "git restore flows/nightly.py")
    return "flows/nightly.py and dvc.yaml are up to date"


def _check_disk(workspace: Workspace) -> str:
    if (free_bytes := shutil.disk_usage(workspace.root).free) < _MIN_FREE_BYTES:
        raise UserError(f"only {free_bytes >> 20} MiB are free")
    return f"{free_bytes >> 30} GiB are free"


def _check_gpu(workspace: Workspace) -> str:
    params = workspace.params
    if pool := params.night.gpu_pool:
        from firemlops.orchestration.fleet import require_pool_remote

        require_pool_remote(workspace)
        return _check_worker(pool)
    from firemlops.training.gpus import list_gpu_uuids

    gpu_count = len(list_gpu_uuids(params.train.device, params.train.processes))
    return f"training uses {gpu_count} GPUs" if gpu_count else "training uses the CPU"


def _check_dvc_remote(workspace: Workspace) -> str:
    if not (name := versioning.get_default_remote(workspace)):
        raise _Advice("the data is only on this disk", "dvc remote add --default store URL")
    with versioning.open_dvc(workspace, "status --cloud", uses_remote=True) as repo:
        remote = repo.cloud.get_remote()
        if not any(map(remote.fs.exists, (remote.path, remote.fs.parent(remote.path)))):
            raise UserError(f"{remote.path} does not exist")
    return f"{name} is reachable"


def _check_git_remote(workspace: Workspace) -> str:
    if not (name := get_git_remote(workspace)):
        fix = "git remote add origin URL, and set night.git_remote: origin"
        raise _Advice("the commits are only on this disk", fix)
    run_git(workspace, "ls-remote", name, "HEAD")
    git_sync.get_remote_commit(workspace)
    return f"{name} is reachable"


def _check_schedule(workspace: Workspace) -> str:
    params = workspace.params
    if not os.environ.get("PREFECT_API_URL"):
        raise _Advice("no Prefect server is running, so nothing is scheduled", "firemlops up")
    from prefect import get_client

    from firemlops.orchestration.deployments import find_schedule_problem, get_nightly_pool_name

    worker = _check_worker(get_nightly_pool_name(params))
    if not params.night.schedule:
        raise _Advice("night.schedule is none", "set night.schedule in params.yaml")
    with get_client(sync_client=True) as client:
        if problem := find_schedule_problem(client, params):
            raise _Problem(problem, "resume what is paused in Prefect, or restart `firemlops up`")
    return f"{params.night.schedule} ({params.night.timezone}); {worker}"


def _check_worker(pool: str) -> str:
    from prefect import get_client
    from prefect.exceptions import ObjectNotFound

    from firemlops.orchestration.deployments import has_worker

    if not os.environ.get("PREFECT_API_URL"):
        raise UserError("no Prefect server is running, and PREFECT_API_URL is not set")
    check_server()
    with get_client(sync_client=True) as client:
        client.raise_for_api_version_mismatch()
        with suppress(ObjectNotFound):
            if has_worker(client, pool):
                return f"the work pool {pool} has a worker"
    raise UserError(f"the work pool {pool} has no worker")


def _check_webhook(workspace: Workspace) -> str:
    if not (slug := workspace.params.night.webhook):
        raise _Advice("a failed run sends no notification", "set night.webhook in params.yaml")
    if not os.environ.get("PREFECT_API_URL"):
        raise _Advice(f"{slug} cannot be checked without a Prefect server", "firemlops up")
    from firemlops.orchestration.summary import load_webhook

    load_webhook(slug)
    return f"the block {slug} loads"


def _check_registry(workspace: Workspace) -> str:
    from firemlops.registry.health import check_registry

    if description := check_registry(workspace):
        return description
    raise _Advice("there is no champion yet", "firemlops nightly")


def _check_review(workspace: Workspace) -> str:
    if uri := os.environ.get("FIFTYONE_DATABASE_URI"):
        from pymongo import MongoClient

        with MongoClient[dict[str, object]](uri, serverSelectionTimeoutMS=5000) as client:
            client.list_database_names()
    elif not (get_mongod_install_directory() / ".complete").exists():
        raise _Advice("MongoDB has not been downloaded", "firemlops prefetch")
    if not (url := read_server_addresses(workspace).get("review")):
        return "MongoDB is ready"
    import httpx

    address = url.partition("/?")[0]  # the report must not contain the token
    if not (response := httpx.get(url, trust_env=False)).is_success:
        raise UserError(f"the App at {address} responds with status {response.status_code}")
    return f"the App is reachable at {address}"


_CHECKS = {  # name: (check, default fix)
    "versions": (_check_versions, "install git, and install firemlops in a new environment"),
    "flow": (_check_flow, "firemlops upgrade"),
    "disk": (_check_disk, "free 2 GiB, or lower registry.keep_versions"),
    "gpu": (_check_gpu, "check nvidia-smi and train.device; for a pool, start `firemlops worker`"),
    "dvc remote": (_check_dvc_remote, "check its URL and credentials with `dvc status --cloud`"),
    "git remote": (_check_git_remote, "push this branch manually; it must work without a prompt"),
    "schedule": (_check_schedule, "start `firemlops up`, with the server's URL and password set"),
    "webhook": (_check_webhook, "save that block in Prefect, or correct night.webhook"),
    "registry": (_check_registry, "check MLFLOW_TRACKING_URI and its login, or restore a backup"),
    "review": (_check_review, "check FIFTYONE_DATABASE_URI, and .firemlops/logs/review.log"),
}
