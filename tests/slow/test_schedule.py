"""`firemlops up` on one machine: real Prefect, MLflow and FiftyOne servers, and a real schedule."""

import json
import os
import signal
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pytest
from helpers import build_bare_environment, find_processes_in, run_firemlops_json, run_script
from nights import QUICK_RETRIES, create_remote_workspace
from servers import run_up, save_block, serve_webhook, wait_until

from firemlops.workspace.git import resolve_commit, run_git
from firemlops.workspace.scaffold import change_params


@pytest.fixture(scope="module")
def workspace(scenes, tmp_path_factory):
    return create_remote_workspace(tmp_path_factory.mktemp("schedule"), scenes)


@pytest.fixture(scope="module")
def up(workspace):
    with run_up(workspace, build_bare_environment(**QUICK_RETRIES)) as services:
        yield services


@pytest.fixture(scope="module")
def messages(workspace, up):
    env = build_bare_environment(
        PREFECT_API_URL=str(up.api.base_url),
        PREFECT_API_AUTH_STRING=up.password,
        PREFECT_HOME=str(workspace.state / "prefect"),
    )
    with serve_webhook() as (address, received):
        save_block(env, "Webhook", f"url={address!r}")
        arguments = f"name='fires', url={address!r}, json_data={{'text': '{{{{subject}}}}'}}"
        save_block(env, "CustomWebhookNotificationBlock", arguments)
        yield received


def test_the_servers_listen_on_loopback_and_prefect_requires_its_password(workspace, up):
    children = [*up.process.children(recursive=True)]
    listening = [c.laddr for p in children for c in p.net_connections() if c.status == "LISTEN"]
    assert {each.port for each in listening} >= set(up.ports.values())
    assert {each.ip for each in listening} == {"127.0.0.1"}
    assert all(f"127.0.0.1:{port}" in up.log.read_text() for port in up.ports.values())

    assert httpx.post(f"{up.api.base_url}flows/filter", trust_env=False).status_code == 401
    assert (workspace.state / "prefect" / "password").stat().st_mode & 0o077 == 0
    assert up.password not in up.log.read_text()
    mlflow = f"http://127.0.0.1:{up.ports['mlflow']}/api/2.0/mlflow/registered-models/search"
    for host, status in ((f"localhost:{up.ports['mlflow']}", 200), ("rebound.invalid", 403)):
        response = httpx.get(mlflow, headers={"Host": host}, auth=up.api.auth, trust_env=False)
        assert response.status_code == status
    assert "already running" in run_script("firemlops", "-C", workspace.root, "up").stderr


def test_the_schedule_fires_and_promotes_unattended(workspace, up, messages):
    (workspace.root / "notes.txt").write_text("a user's file")
    run_git(workspace, "add", "notes.txt")
    start_time = datetime.now(UTC) + timedelta(seconds=70)
    settings = {"timezone": "Asia/Tokyo", "webhook": "webhook/fires"}
    cron = f"{start_time.minute} {(start_time.hour + 9) % 24} * * *"
    change_params(workspace, {"night": {"schedule": cron, **settings}})

    (flow_run,) = wait_until(lambda: up.api.list_runs("RUNNING"))
    assert flow_run["auto_scheduled"] and up.api.wait_for_end(flow_run["id"]) == "COMPLETED"
    assert run_firemlops_json("-C", workspace.root, "status")["champion"]["version"] == 1
    assert [(each["decision"], each["version"]) for each in messages] == [("promoted", 1)]
    (artifact,) = up.api.send_json("/artifacts/filter")
    assert "version 1 promoted" in artifact["data"] and "params.yaml" in artifact["data"]

    assert resolve_commit(workspace, "HEAD") == run_git(workspace, "ls-remote", "origin")[:40]
    committed = run_git(workspace, "show", "--name-only", "--format=", "HEAD^").split()
    assert committed == ["dvc.lock", "metrics.json", "start.dvc"]
    assert run_git(workspace, "status", "--short").split() == ["A", "notes.txt", "M", "params.yaml"]
    assert "in sync" in run_script("dvc", "status", "--cloud", cwd=workspace.root).stdout


def test_doctor_passes_every_check(workspace, up, messages):
    checks = run_firemlops_json("-C", workspace.root, "doctor")["checks"]
    assert [each for each in checks if each["state"] != "ok"] == []


def test_ten_missed_runs_start_one_run_and_no_training(workspace, up, messages):
    change_params(workspace, {"night": {"webhook": "custom-webhook/fires"}})
    up.api.patch("/work_pools/fire-detector-nights", json={"is_paused": True}).raise_for_status()
    days = (datetime.now(UTC) - timedelta(days=ago) for ago in range(1, 11))
    run_ids = [
        up.api.start_nightly_run(
            state={"type": "SCHEDULED", "state_details": {"scheduled_time": str(day)}}
        )
        for day in days
    ]
    up.api.patch("/work_pools/fire-detector-nights", json={"is_paused": False}).raise_for_status()
    assert sorted(map(up.api.wait_for_end, run_ids)) == ["CANCELLED"] * 9 + ["COMPLETED"]
    assert messages[1:] == [{"text": "fire-detector: version 1 unchanged"}]


def test_bad_data_is_reported_and_not_retried(workspace, up, messages):
    change_params(
        workspace, {"checks": {"min_train_images": 9999}, "night": {"webhook": "webhook/fires"}}
    )
    result = run_script("firemlops", "-C", workspace.root, "nightly", "--verbose")
    change_params(workspace, {"checks": {"min_train_images": 20}})
    assert result.returncode == 1 and result.stderr.count("Running stage 'validate'") == 1
    assert messages[-1]["decision"] == "failed" and "min_train_images" in messages[-1]["error"]
    assert len(up.api.list_runs("FAILED")) == 1
    assert "hook-secret" not in json.dumps(up.api.send_json("/logs/filter")) + up.log.read_text()


def test_ctrl_c_stops_everything(workspace, up):
    children = up.process.children(recursive=True)
    os.killpg(up.process.pid, signal.SIGINT)
    assert up.process.wait(60) == 0
    assert psutil.wait_procs(children, timeout=5)[1] == [] == find_processes_in(workspace.root)
    assert "Traceback" not in up.log.read_text()
