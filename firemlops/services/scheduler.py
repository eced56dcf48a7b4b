"""The periodic work of `up`: it applies `night.schedule`, and reports killed runs."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from uuid import UUID

import httpx
from prefect import get_client

from firemlops.errors import UserError, redact_credentials
from firemlops.orchestration.deployments import deploy_nightly_flow, find_schedule_problem
from firemlops.orchestration.flow_runs import find_unclaimed_crashes
from firemlops.orchestration.run_watchdog import report_killed_runs
from firemlops.orchestration.summary import Summary, post_webhook
from firemlops.workspace import Workspace
from firemlops.workspace.templates import require_current_templates

_REPORT_INTERVAL_SECONDS = 10


class Scheduler:
    def __init__(self, workspace: Workspace, log_message: Callable[[str], None]) -> None:
        self.workspace, self.log_message = workspace, log_message
        self._start_time, self._next_report_time = datetime.now(UTC), time.monotonic()
        self._reported_run_ids: set[UUID] = set()
        self._last_errors: dict[str, str] = {}

    def deploy(self) -> None:
        schedule, params = self._get_schedule(), self.workspace.params
        with get_client(sync_client=True) as client:
            self._deployment_id = deploy_nightly_flow(client, self.workspace)
            if params.night.schedule and (problem := find_schedule_problem(client, params)):
                self.log_message(f"No night will run: {problem}.")
        self._deployed_schedule = schedule

    def poll(self) -> None:
        for step, consequence in (
            (self._apply_schedule_change, "The schedule was not changed"),
            (self._report_failures, "Killed runs cannot be reported"),
        ):
            try:
                step()
            except (UserError, httpx.HTTPError) as error:
                message = redact_credentials(str(error))
                if message != self._last_errors.get(consequence):
                    self.log_message(f"{consequence}: {message}")
                self._last_errors[consequence] = message

    def _apply_schedule_change(self) -> None:
        """A user or a run's pull may change params.yaml. If it is invalid, the old values stay."""
        if (reloaded := Workspace(self.workspace.root)).params != self.workspace.params:
            self.workspace = reloaded
        if (schedule := self._get_schedule()) != self._deployed_schedule:
            self.deploy()
            self.log_message("The schedule is now {} ({}).".format(*schedule))

    def _report_failures(self) -> None:
        if time.monotonic() < self._next_report_time:
            return
        self._next_report_time = time.monotonic() + _REPORT_INTERVAL_SECONDS
        report_killed_runs(self.workspace)
        params = self.workspace.params
        if not params.night.webhook:
            return
        with get_client(sync_client=True) as client:
            runs = find_unclaimed_crashes(client, self._deployment_id, self._start_time)
        for run in runs:
            if run.state and run.id not in self._reported_run_ids:
                message = f"the run '{run.name}' crashed at its start: {run.state.message}"
                try:  # Prefect's message has only the exit status of an outdated flow
                    require_current_templates(self.workspace)
                except UserError as error:
                    message += f" {error}"
                summary = Summary.from_error(params.registry.name, UserError(message))
                post_webhook(params.night.webhook, summary)
                self._reported_run_ids.add(run.id)

    def _get_schedule(self) -> tuple[str, str]:
        return self.workspace.params.night.schedule or "none", self.workspace.params.night.timezone
