"""Creates and upgrades the work pools, deployments and automations that Prefect stores."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import (
    DeploymentScheduleCreate,
    DeploymentUpdate,
    WorkPoolCreate,
)
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterName
from prefect.client.schemas.objects import StateType, WorkerStatus
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound

from firemlops.errors import UserError
from firemlops.orchestration.prefect_settings import HEARTBEAT_ENVIRONMENT, TAG
from firemlops.registry.records import get_workspace_id
from firemlops.workspace import Workspace
from firemlops.workspace.settings import Params

HEARTBEAT_TIMEOUT_SECONDS = 120
START_TIMEOUT_SECONDS = 1800  # a cluster may take long to pull an image
TRAINING_ENTRYPOINT = "firemlops.orchestration.training_job.train"
_ENGINE_ARGUMENTS = " -P -m prefect.engine"
_ENGINE_COMMAND = shlex.quote(sys.executable) + _ENGINE_ARGUMENTS
_OWNER_TAG_PREFIX = "repository:"
_TERMINAL_STATES = ("Completed", "Failed", "Crashed", "Cancelled")


def get_nightly_pool_name(params: Params) -> str:
    return f"{params.registry.name}-nights"


def deploy_nightly_flow(client: SyncPrefectClient, workspace: Workspace) -> UUID:
    """It has no concurrency limit, whose leases can cancel a healthy run or block later ones."""
    params, owner_tag = workspace.params, f"{_OWNER_TAG_PREFIX}{get_workspace_id(workspace)[:12]}"
    ensure_pool(client, get_nightly_pool_name(params))
    previous = _read_deployment(client, "nightly", params)
    if previous and any(t.startswith(_OWNER_TAG_PREFIX) and t != owner_tag for t in previous.tags):
        raise UserError(
            f"Prefect's deployment nightly/{params.registry.name} schedules an unrelated "
            "workspace. Change registry.name in params.yaml, or delete that deployment"
        )
    # Prefect replaces the schedules, which would resume one that a user has paused.
    is_active = not (previous and _has_only_inactive_schedules(previous))
    cron, timezone = params.night.schedule, params.night.timezone
    schedules = [CronSchedule(cron=cron, timezone=timezone)] if cron else []
    return _save_deployment(
        client,
        "nightly",
        params,
        tags={TAG, owner_tag},
        # Without a command, Prefect may install a pyproject.toml that it finds in the workspace.
        job_variables={"command": _ENGINE_COMMAND},
        schedules=[DeploymentScheduleCreate(schedule=each, active=is_active) for each in schedules],
        work_pool_name=get_nightly_pool_name(params),
        entrypoint="flows/nightly.py:nightly",
        pull_steps=[_build_pull_step(workspace)],
    )


def deploy_training_flow(client: SyncPrefectClient, params: Params) -> UUID:
    try:
        client.read_work_pool(pool := str(params.night.gpu_pool))
    except ObjectNotFound:
        raise UserError(f"Prefect has no work pool {pool}. Start `firemlops worker`") from None
    fields = {"work_pool_name": pool, "entrypoint": TRAINING_ENTRYPOINT}
    return _save_deployment(client, "train", params, tags={TAG}, job_variables={}, **fields)


def _save_deployment(
    client: SyncPrefectClient,
    flow_name: str,
    params: Params,
    tags: set[str],
    job_variables: dict[str, Any],
    **fields: Any,
) -> UUID:
    """Create or replace it, keeping the description, tags and job variables that users added."""
    ensure_timeout_automations(client)
    if previous := _read_deployment(client, flow_name, params):
        tags, job_variables = tags.union(previous.tags), previous.job_variables | job_variables
        fields["description"] = previous.description
    job_variables["env"] = (job_variables.get("env") or {}) | HEARTBEAT_ENVIRONMENT
    flow_id = client.create_flow_from_name(flow_name)
    return client.create_deployment(
        flow_id, params.registry.name, tags=sorted(tags), job_variables=job_variables, **fields
    )


def _build_pull_step(workspace: Workspace) -> dict[str, Any]:
    return {"prefect.deployments.steps.set_working_directory": {"directory": str(workspace.root)}}


def upgrade_deployments(
    client: SyncPrefectClient, workspace: Workspace, name: str | None
) -> Iterator[tuple[str, str, str]]:
    """Patch the deployments called `name` (or all); yield (full name, old field, new field)."""
    name_filter = DeploymentFilter(name=DeploymentFilterName(any_=[name] if name else None))
    for deployment in client.read_deployments(deployment_filter=name_filter):
        entrypoint = deployment.entrypoint or ""
        command = deployment.job_variables.get("command") or ""
        if entrypoint == "firemlops.ops.training_job.train":
            field, before, after = "entrypoint", entrypoint, TRAINING_ENTRYPOINT
            update = DeploymentUpdate(entrypoint=after)
        elif _build_pull_step(workspace) in (deployment.pull_steps or ()) and (
            _runs_other_installation(command)
        ):
            field, before, after = "command", command, _ENGINE_COMMAND
            update = DeploymentUpdate(job_variables=deployment.job_variables | {field: after})
        else:
            continue
        client.update_deployment(deployment.id, update)
        flow_name = client.read_flow(deployment.flow_id).name
        yield f"{flow_name}/{deployment.name}", f"{field}: {before}", f"{field}: {after}"


def _runs_other_installation(command: str) -> bool:
    """False for a user's own command, and for an interpreter in another container."""
    if command == _ENGINE_COMMAND or not command.endswith(_ENGINE_ARGUMENTS):
        return False
    words = shlex.split(command.removesuffix(_ENGINE_ARGUMENTS))
    return len(words) == 1 and Path(words[0]).exists()


def find_schedule_problem(client: SyncPrefectClient, params: Params) -> str | None:
    """Return why Prefect will not start runs at `night.schedule`, or None if it will."""
    if not (deployment := _read_deployment(client, "nightly", params)):
        return f"Prefect has no deployment nightly/{params.registry.name}"
    if deployment.paused or _has_only_inactive_schedules(deployment):
        return f"the schedule of nightly/{params.registry.name} is paused in Prefect"
    if client.read_work_pool(pool := get_nightly_pool_name(params)).is_paused:
        return f"the work pool {pool} is paused in Prefect"
    if deployment.work_queue_id and client.read_work_queue(deployment.work_queue_id).is_paused:
        return f"the work queue {deployment.work_queue_name} of {pool} is paused in Prefect"
    expected = CronSchedule(cron=str(params.night.schedule), timezone=params.night.timezone)
    if not any(each.active and each.schedule == expected for each in deployment.schedules):
        return f"Prefect has no active schedule '{expected.cron}' ({expected.timezone})"
    return None


def _read_deployment(
    client: SyncPrefectClient, flow_name: str, params: Params
) -> DeploymentResponse | None:
    try:
        return client.read_deployment_by_name(f"{flow_name}/{params.registry.name}")
    except ObjectNotFound:
        return None


def _has_only_inactive_schedules(deployment: DeploymentResponse) -> bool:
    return bool(deployment.schedules) and not any(each.active for each in deployment.schedules)


def ensure_pool(client: SyncPrefectClient, name: str) -> None:
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(
            WorkPoolCreate(name=name, type="process", base_job_template=template)
        )


def has_worker(client: SyncPrefectClient, pool: str) -> bool:
    return any(w.status == WorkerStatus.ONLINE for w in client.read_workers_for_work_pool(pool))


def ensure_timeout_automations(client: SyncPrefectClient) -> None:
    """Make the server crash runs that time out. It needs no worker, and skips finished runs."""
    for name, start_events, progress_event, timeout_seconds in (
        ("silent", ("Running", "heartbeat"), "heartbeat", HEARTBEAT_TIMEOUT_SECONDS),
        ("unstarted", ("Pending",), "Running", START_TIMEOUT_SECONDS),
    ):
        if client.read_automations_by_name(title := f"firemlops: end {name} runs"):
            continue
        trigger = {
            "match": {"prefect.resource.id": "prefect.flow-run.*"},
            "match_related": {"prefect.resource.id": f"prefect.tag.{TAG}"},
            "after": {f"prefect.flow-run.{event}" for event in start_events},
            "expect": {f"prefect.flow-run.{each}" for each in (progress_event, *_TERMINAL_STATES)},
            "for_each": {"prefect.resource.id"},
            "posture": "Proactive",
            "within": timedelta(seconds=timeout_seconds),
        }
        message = f"No {progress_event} event arrived within {timeout_seconds} s."
        crash = ChangeFlowRunState(name=None, force=False, state=StateType.CRASHED, message=message)
        event_trigger = EventTrigger.model_validate(trigger)
        client.create_automation(AutomationCore(name=title, trigger=event_trigger, actions=[crash]))
