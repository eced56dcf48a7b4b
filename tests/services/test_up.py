"""`firemlops up` with its real servers, and a flow that waits in place of training."""

import json
import os
import re
import signal
import sqlite3
import sys
from contextlib import closing
from importlib import import_module

import httpx
import psutil
import pytest
from browser import open_page
from helpers import SCRIPTS, build_bare_environment, run_firemlops_json, run_script
from playwright.sync_api import expect
from servers import run_up, save_block, serve_webhook, start_process, wait_until
from toy import build_toy_frame, write_source

from firemlops.core.files import read_json
from firemlops.errors import UserError
from firemlops.workspace.scaffold import change_params, create_workspace
from firemlops.workspace.versioning import track_directory

pytestmark = [pytest.mark.server, pytest.mark.slow]
WAITING_FLOW = """
import os, time
from prefect import flow
from firemlops.orchestration import tasks
from firemlops.registry.promotion import GateOutcome

@flow
def nightly(directory: str = "."):
    with tasks.start_run(directory) as run:
        (run.workspace.root / "pid").write_text(str(os.getpid()))
        while (run.workspace.root / "pid").exists():
            time.sleep(0.1)
        run.outcome = GateOutcome("unchanged", 1, [])
    return tasks.announce_result(run)
"""
DEPLOYMENT_PATH = "/deployments/name/nightly/fire-detector"
OLD_ENTRYPOINT = "firemlops.ops.training_job.train"
NEW_ENTRYPOINT = "firemlops.orchestration.training_job.train"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = create_workspace(tmp_path_factory.mktemp("up") / "fires", "demo")
    (workspace.root / "flows" / "nightly.py").write_text(WAITING_FLOW)
    write_source(workspace, "site", {"fire": build_toy_frame("fire", split="train")})
    track_directory(workspace, workspace.sources / "site")
    return workspace


@pytest.fixture(scope="module")
def up(workspace):
    with run_up(workspace, build_bare_environment(PREFECT_WORKER_QUERY_SECONDS="1")) as services:
        services.urls = read_json(workspace.state / "up.json")
        services.environment = build_bare_environment(
            PREFECT_API_URL=str(services.api.base_url),
            PREFECT_API_AUTH_STRING=services.password,
            PREFECT_HOME=str(workspace.state / "prefect"),
        )
        yield services


@pytest.fixture(scope="module")
def _webhook_messages(workspace, up):
    with serve_webhook() as (url, messages):
        save_block(up.environment, "Webhook", f"url={url!r}")
        change_params(workspace, {"night": {"webhook": "webhook/fires"}})
        yield messages


@pytest.fixture
def messages(_webhook_messages):
    _webhook_messages.clear()
    return _webhook_messages


@pytest.fixture
def deployments():
    """Imported on use, since collecting this file must not import Prefect."""
    return import_module("firemlops.orchestration.deployments")


def connect_client(up):
    from prefect.client.orchestration import SyncPrefectClient

    return SyncPrefectClient(str(up.api.base_url), auth_string=up.password)


def wait_for_flow_process(workspace):
    pid_file = workspace.root / "pid"
    return psutil.Process(int(wait_until(lambda: pid_file.exists() and pid_file.read_text())))


def find_watchdogs(workspace):
    return [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if "firemlops.orchestration.run_watchdog" in (process.info["cmdline"] or ())
        and str(workspace.root) in (process.info["environ"] or {}).get("PREFECT_HOME", "")
    ]


def assert_one_failure_is_reported(workspace, messages, cause):
    wait_until(lambda: messages and not any(workspace.state.glob("unreported-nights/*")))
    (workspace.root / "pid").unlink(missing_ok=True)
    (message,) = messages
    assert message["decision"] == "failed" and cause in message["error"]


def test_mlflow_and_the_app_refuse_other_users(workspace, up):
    models_url = f"{up.urls['mlflow']}/api/2.0/mlflow/registered-models"
    alias = {"name": "fire-detector", "alias": "champion", "version": "1"}
    with httpx.Client(trust_env=False, timeout=120) as client:
        assert client.post(f"{models_url}/alias", json=alias).status_code == 401
        assert client.get(f"{models_url}/search", auth=("admin", "password1234")).status_code == 401
        assert client.get(f"{models_url}/search", auth=up.api.auth).status_code == 200
        assert client.get(up.urls["review"].partition("?")[0]).status_code == 403
        assert client.get(up.urls["review"]).status_code == 200
    assert up.urls["review"] in up.log.read_text() and up.password not in up.log.read_text()
    command_lines = str([child.cmdline() for child in up.process.children(recursive=True)])
    for secret in (up.password.partition(":")[2], up.urls["review"].partition("token=")[2]):
        assert secret not in command_lines
    assert workspace.state.stat().st_mode & 0o077 == 0


def test_the_pages_of_prefect_and_mlflow_contact_no_other_host(up):
    username, password = up.password.split(":")
    login = {"username": username, "password": password, "origin": up.urls["mlflow"]}
    with open_page(http_credentials=login) as (page, external_urls):
        page.goto(up.urls["prefect"])
        page.locator("input[type=password]").fill(up.password)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Deployments").first.click()
        expect(page.get_by_text("fire-detector").first).to_be_visible()
        page.goto(f"{up.urls['mlflow']}/#/experiments")
        expect(page.get_by_text("fire-detector").first).to_be_visible()
    assert external_urls == []


def test_a_paused_schedule_stays_paused_and_is_a_problem_to_doctor(workspace, up):
    deployment = up.api.get(DEPLOYMENT_PATH).json()
    path = f"/deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}"
    up.api.patch(path, json={"active": False}).raise_for_status()
    up.api.post(f"/deployments/{deployment['id']}/pause_deployment").raise_for_status()
    change_params(workspace, {"night": {"schedule": "0 2 29 2 *"}})  # deploys, as a start does
    wait_until(lambda: "The schedule is now" in up.log.read_text())
    deployment = up.api.get(DEPLOYMENT_PATH).json()
    (schedule,) = deployment["schedules"]
    assert (schedule["schedule"]["cron"], schedule["active"]) == ("0 2 29 2 *", False)
    assert deployment["paused"] and re.search("No night will run.*paused", up.log.read_text())

    report = run_script("firemlops", "-C", workspace.root, "doctor", "--json").stdout
    checks = {check["name"]: check for check in json.loads(report)["checks"]}
    assert checks["schedule"]["state"] == "problem" and "paused" in checks["schedule"]["detail"]
    assert checks["review"]["state"] == "ok" and "token" not in report
    up.api.post(f"/deployments/{deployment['id']}/resume_deployment").raise_for_status()
    path = f"/deployments/{deployment['id']}/schedules/{schedule['id']}"
    up.api.patch(path, json={"active": True}).raise_for_status()


def test_every_way_to_pause_the_schedule_is_detected(workspace, up, deployments):
    deployment, params = up.api.get(DEPLOYMENT_PATH).json(), workspace.params
    deployment_path = f"/deployments/{deployment['id']}"
    with connect_client(up) as client:
        assert deployments.find_schedule_problem(client, params) is None
        for path, field, paused_value in (
            (deployment_path, "paused", True),
            (f"{deployment_path}/schedules/{deployment['schedules'][0]['id']}", "active", False),
            ("/work_pools/fire-detector-nights", "is_paused", True),
            (f"/work_queues/{deployment['work_queue_id']}", "is_paused", True),
        ):
            up.api.patch(path, json={field: paused_value}).raise_for_status()
            assert "paused" in deployments.find_schedule_problem(client, params), path
            up.api.patch(path, json={field: not paused_value}).raise_for_status()
        other_params = params.with_overrides(night={"timezone": "Asia/Tokyo"})
        assert "no active schedule" in deployments.find_schedule_problem(client, other_params)


def test_an_unrelated_workspace_cannot_take_over_the_schedule(workspace, up, deployments, tmp_path):
    with (
        connect_client(up) as client,
        pytest.raises(UserError, match="schedules an unrelated workspace"),
    ):
        deployments.deploy_nightly_flow(client, create_workspace(tmp_path / "indoor", "cpu"))
    assert str(workspace.root) in str(up.api.get(DEPLOYMENT_PATH).json()["pull_steps"])


def test_upgrade_patches_only_this_workspace_on_a_shared_server(
    workspace, up, deployments, tmp_path
):
    flow_id = up.api.send_json("/flows/", {"name": "train"})["id"]
    for name in ("fire-detector", "other"):
        fields = {"entrypoint": OLD_ENTRYPOINT, "job_variables": {"gpus": 4}, "tags": ["team"]}
        up.api.send_json("/deployments/", {"flow_id": flow_id, "name": name, **fields})
    (old_python := tmp_path / "old python").touch()
    original = up.api.get(DEPLOYMENT_PATH).json()
    path = f"/deployments/{original['id']}"
    job_variables = {"command": f"'{old_python}' -P -m prefect.engine", "env": {"SITE": "north"}}
    user_changes = {"description": "Ridge", "tags": [*original["tags"], "team"], "paused": True}
    up.api.patch(path, json=user_changes | {"job_variables": job_variables}).raise_for_status()
    schedule_path = f"{path}/schedules/{original['schedules'][0]['id']}"
    up.api.patch(schedule_path, json={"active": False}).raise_for_status()
    schedules = up.api.get(path).json()["schedules"]
    automations = up.api.send_json("/automations/filter")

    result = run_firemlops_json("-C", workspace.root, "upgrade", env=up.environment)
    diffs = {change["name"]: change["diff"] for change in result["changes"]}
    assert diffs.keys() == {"nightly/fire-detector", "train/fire-detector"}
    assert f"+entrypoint: {NEW_ENTRYPOINT}" in diffs["train/fire-detector"]
    assert "Restart it" in result["warnings"][0]
    training = up.api.get("/deployments/name/train/fire-detector").json()
    assert training.items() >= (fields | {"entrypoint": NEW_ENTRYPOINT}).items()
    assert up.api.get("/deployments/name/train/other").json()["entrypoint"] == OLD_ENTRYPOINT
    nightly = up.api.get(path).json()
    assert nightly.items() >= (user_changes | {"schedules": schedules}).items()
    assert nightly["job_variables"]["env"] == {"SITE": "north"}
    assert nightly["job_variables"]["command"].startswith(sys.prefix)
    assert len(automations) == 2 and up.api.send_json("/automations/filter") == automations

    with connect_client(up) as client:
        assert list(deployments.upgrade_deployments(client, workspace, "fire-detector")) == []
        deployments.deploy_nightly_flow(client, workspace)  # as `up` does when it starts again
    nightly = up.api.get(path).json()
    assert (nightly["description"], "team" in nightly["tags"]) == ("Ridge", True)
    assert nightly["job_variables"]["env"]["SITE"] == "north"
    assert nightly["paused"] and not nightly["schedules"][0]["active"]
    up.api.post(f"{path}/resume_deployment").raise_for_status()


def test_a_scheduled_run_of_an_old_flow_names_the_upgrade_command(workspace, up, messages):
    flow_file = workspace.root / "flows" / "nightly.py"
    flow_file.write_text(WAITING_FLOW.replace("firemlops.orchestration", "firemlops.ops"))
    try:
        assert up.api.wait_for_end(up.api.start_nightly_run()) == "CRASHED"
        wait_until(lambda: messages, 60)
    finally:
        flow_file.write_text(WAITING_FLOW)
    assert_one_failure_is_reported(workspace, messages, "firemlops upgrade")


def test_a_run_that_finishes_is_reported_once(workspace, up, messages):
    run_id = up.api.start_nightly_run()
    wait_for_flow_process(workspace)
    (workspace.root / "pid").unlink()
    assert up.api.wait_for_end(run_id) == "COMPLETED"
    wait_until(lambda: not find_watchdogs(workspace))
    assert [message["decision"] for message in messages] == ["unchanged"]


def test_up_reports_a_run_that_crashed_before_its_flow_started(workspace, up, messages):
    run_id = up.api.start_nightly_run(state={"type": "PENDING"})
    crashed = {"state": {"type": "CRASHED", "message": "exit code -9"}}
    up.api.send_json(f"/flow_runs/{run_id}/set_state", crashed)
    assert_one_failure_is_reported(workspace, messages, "exit code -9")


def test_up_reports_a_run_that_was_killed_with_its_watchdog(workspace, up, messages):
    up.api.start_nightly_run()
    flow_process, (watchdog,) = wait_for_flow_process(workspace), find_watchdogs(workspace)
    watchdog.kill()
    flow_process.kill()
    assert_one_failure_is_reported(workspace, messages, "killed")


def test_a_run_that_is_killed_with_up_is_reported(workspace, up, messages):
    up.api.start_nightly_run()
    wait_for_flow_process(workspace)
    processes = [up.process, *up.process.children(recursive=True)]
    os.killpg(up.process.pid, signal.SIGKILL)
    assert_one_failure_is_reported(workspace, messages, "killed")
    assert psutil.wait_procs(processes, timeout=120)[1] == []


def test_upgrade_patches_the_workspace_database_while_up_is_stopped(workspace, up):
    assert up.process.poll() is not None
    (change,) = run_firemlops_json("-C", workspace.root, "upgrade")["changes"]
    assert (change["kind"], change["name"]) == ("deployment", "train/other")
    with closing(sqlite3.connect(workspace.state / "prefect" / "prefect.db")) as database:
        entrypoints = {row[0] for row in database.execute("SELECT entrypoint FROM deployment")}
    assert entrypoints == {NEW_ENTRYPOINT, "flows/nightly.py:nightly"}


def test_a_killed_nightly_command_is_reported(workspace, messages, tmp_path):
    command = [SCRIPTS / "firemlops", "-C", workspace.root, "nightly"]
    with start_process(command, tmp_path / "nightly.log") as process:
        assert wait_for_flow_process(workspace).pid == process.pid
        os.killpg(process.pid, signal.SIGKILL)
        assert_one_failure_is_reported(workspace, messages, "killed")
