"""Allows one nightly run at a time, and corrects the states of killed runs in Prefect."""

import os
import socket
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES, FlowRun, StateType
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Crashed

from firemlops.core.files import compute_json_digest
from firemlops.errors import UserError
from firemlops.orchestration.run_watchdog import arm_watchdog, report_killed_runs
from firemlops.workspace import Workspace

_WORKSPACE_TAG_PREFIX = "workspace:"
_CRASH_MESSAGE = "Its process exited without reporting a final state."


def get_current_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def list_runs(
    client: SyncPrefectClient, states: Collection[StateType], **filters: Any
) -> list[FlowRun]:
    return client.read_flow_runs(
        flow_run_filter=FlowRunFilter(state=_create_state_filter(states), **filters)
    )


def claim_run(workspace: Workspace) -> None:
    """The caller holds the writer lock, so any other run of this workspace has been killed."""
    run, server = get_current_run(), os.environ.get("MLFLOW_TRACKING_URI")
    arm_watchdog(workspace, run.name)
    report_killed_runs(workspace)
    workspace_id = compute_json_digest([socket.gethostname(), str(workspace.root)])[:12]
    workspace_tag = _WORKSPACE_TAG_PREFIX + workspace_id
    registry_tag = f"registry:{workspace.params.registry.name}" if server else workspace_tag
    with get_client(sync_client=True) as client:
        client.update_flow_run(run.id, tags=sorted({*run.tags, workspace_tag, registry_tag}))
        filters: dict[str, Any] = {"id": {"not_any_": [run.id]}, "tags": {"all_": [registry_tag]}}
        for other in list_runs(client, [StateType.RUNNING], **filters):
            if workspace_tag not in other.tags:
                raise UserError(f"the night '{other.name}' is running on another workspace")
            client.set_flow_run_state(other.id, Crashed(message=_CRASH_MESSAGE))
        _mark_orphaned_tasks_crashed(client, workspace_tag)
        if run.deployment_id:
            filters = {"deployment_id": {"any_": [run.deployment_id]}}
            filters["expected_start_time"] = {"before_": datetime.now(UTC)}
            for missed in list_runs(client, [StateType.SCHEDULED], **filters):
                client.set_flow_run_state(missed.id, Cancelled(message=f"Replaced by {run.name}."))


def find_unclaimed_crashes(
    client: SyncPrefectClient, deployment_id: UUID, since: datetime
) -> list[FlowRun]:
    """Return the runs that crashed before `claim_run`, and so had no watchdog."""
    runs = list_runs(client, [StateType.CRASHED], deployment_id={"any_": [deployment_id]})
    return [
        run
        for run in runs
        if run.state
        and run.state.timestamp >= since
        and not any(tag.startswith(_WORKSPACE_TAG_PREFIX) for tag in run.tags)
    ]


def _mark_orphaned_tasks_crashed(client: SyncPrefectClient, tag: str) -> None:
    """Prefect leaves a task's state unchanged when its flow run ends."""
    run_filter = {"tags": {"all_": [tag]}, "state": _create_state_filter(TERMINAL_STATES)}
    task_states = _create_state_filter([StateType.RUNNING, StateType.PENDING])
    for task in client.read_task_runs(
        flow_run_filter=FlowRunFilter.model_validate(run_filter),
        task_run_filter=TaskRunFilter(state=task_states),
    ):
        client.set_task_run_state(task.id, Crashed(message=_CRASH_MESSAGE), force=True)


def _create_state_filter(states: Collection[StateType]) -> Any:
    return {"type": {"any_": list(states)}}
