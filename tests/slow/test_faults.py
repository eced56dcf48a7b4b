"""Injects faults into a nightly run. The next run must finish without intervention."""

import json
import os
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest
from helpers import (
    SCRIPTS,
    build_bare_environment,
    find_processes_in,
    run_firemlops_json,
    run_script,
)
from nights import QUICK_RETRIES, create_remote_workspace, find_descendants, query_rows
from servers import find_free_port, run_up, start_process, wait_until

from firemlops.data.catalog.verdicts import list_verdict_files, load_active_verdicts
from firemlops.orchestration.deployments import HEARTBEAT_TIMEOUT_SECONDS
from firemlops.review.sync import open_queue
from firemlops.stages.artifacts import read_curve
from firemlops.workspace import Workspace
from firemlops.workspace.git import resolve_commit, run_git
from firemlops.workspace.scaffold import change_params

# Runs a night that kills itself just before a function is called.
SELF_KILLING_SCRIPT = """
import os, pkgutil, sys
owner, name = sys.argv.pop(1).rsplit(".", 1)
import firemlops.cli.app, firemlops.orchestration.flow_runner as night
check = night.check_server
def check_then_patch():
    check()
    setattr(pkgutil.resolve_name(owner), name, lambda *_, **__: os.kill(os.getpid(), 9))
night.check_server = check_then_patch
firemlops.cli.app.main()
"""


@pytest.fixture(scope="module")
def reviewed(scenes, tmp_path_factory):
    """After a first night, and a day's review that has not been synced."""
    workspace = create_remote_workspace(tmp_path_factory.mktemp("faults"), scenes)
    assert run_firemlops_json("-C", workspace.root, "nightly")["decision"] == "promoted"
    with open_queue(workspace) as queue:
        (frames := queue.dataset.match({"split": "pool"})).tag_samples("reviewed")
        hashes = set(frames.values("sha256"))
    assert hashes
    return workspace.root.parent, hashes


@pytest.fixture
def workspace(reviewed, tmp_path):
    return Workspace(shutil.copytree(reviewed[0], tmp_path / "copy", symlinks=True) / "fires")


def build_environment(**more):
    return build_bare_environment(**QUICK_RETRIES | more)


@contextmanager
def start_night(workspace, env=None):
    log = workspace.root.parent.parent / f"night-{time.monotonic_ns()}.log"
    command = [SCRIPTS / "firemlops", "-C", workspace.root, "nightly", "--verbose"]
    with start_process(command, log, env=env or build_environment()) as night:
        yield night, log


def assert_no_orphans(descendants, workspace):
    assert psutil.wait_procs(descendants, timeout=15)[1] == []
    wait_until(lambda: not find_processes_in(workspace.root), 15)


def assert_champion_loads(workspace, env=None):
    image = next((workspace.root.parent / "frames").rglob("*.jpg"))
    assert run_firemlops_json("-C", workspace.root, "detect", image, env=env)["frames"]


def assert_next_night_recovers(workspace, reviewed, env=None):
    assert_champion_loads(workspace, env)
    result = run_script(
        "firemlops",
        "-C",
        workspace.root,
        "nightly",
        "--verbose",
        "--json",
        env=env or build_environment(),
    )
    assert result.returncode == 0, result.stderr
    assert [each for each in json.loads(result.stdout)["warnings"] if "teacher" not in each] == []
    assert_consistent(workspace, reviewed, env)
    assert find_processes_in(workspace.root) == []
    return result.stderr


def assert_consistent(workspace, reviewed, env=None):
    moves = run_firemlops_json("-C", workspace.root, "history", env=env)["moves"]
    assert [(move["action"], move["version"]) for move in moves] == [("night", 1), ("night", 2)]
    mlflow = workspace.state / "mlflow" / "mlflow.db"
    assert query_rows(mlflow, "SELECT version FROM model_versions") == [(1,), (2,)]
    active = "SELECT status FROM runs WHERE lifecycle_stage = 'active' OR status = 'RUNNING'"
    assert query_rows(mlflow, active) == [("FINISHED",)] * 2
    for table in ("flow_run", "task_run"):
        running = f"SELECT name FROM {table} WHERE state_type = 'RUNNING'"
        wait_until(lambda: not query_rows(workspace.state / "prefect" / "prefect.db", running), 20)  # noqa: B023
    assert set(load_active_verdicts(workspace.verdicts)) == reviewed[1]
    assert resolve_commit(workspace, "HEAD") == run_git(workspace, "ls-remote", "origin")[:40]
    assert "in sync" in run_script("dvc", "status", "--cloud", cwd=workspace.root).stdout
    status = json.loads(run_script("dvc", "status", "--json", cwd=workspace.root).stdout)
    assert status.keys() == {"code"}


@pytest.mark.parametrize("stage", ["validate", "teacher", "student", "export", "evaluate"])
def test_sigkill_in_a_stage(stage, workspace, reviewed):
    with start_night(workspace) as (night, log):
        wait_until(lambda: f"Running stage '{stage}'" in log.read_text(), interval_seconds=0.02)
        if stage == "student":
            wait_until(
                lambda: "student on cpu  epoch 2/3" in log.read_text(), interval_seconds=0.02
            )
        descendants = night.children(recursive=True)
        night.kill()  # only this process, as the OOM killer would
        assert_no_orphans(descendants, workspace)
    output = assert_next_night_recovers(workspace, reviewed)
    if stage == "student":
        assert "resumes after epoch 2" in output and "epoch 2/3" not in output


@pytest.mark.parametrize(
    "step",
    [
        "firemlops.workspace.versioning.track_directory",  # verdicts are written but untracked
        "mlflow.models.Model.log",  # the run is half logged
        "firemlops.registry.promotion.gate_candidate",  # the version is registered
        "mlflow.MlflowClient.set_registered_model_alias",  # the alias change is recorded
        "firemlops.review.refill._add_candidates",  # the alias is set, and the queue is open
    ],
)
def test_sigkill_between_steps(step, workspace, reviewed):
    result = run_script(
        "python",
        "-c",
        SELF_KILLING_SCRIPT,
        step,
        "-C",
        workspace.root,
        "nightly",
        env=build_environment(),
    )
    assert result.returncode == -9, result.stderr
    assert_no_orphans([], workspace)
    # A power failure during a write by git or DVC would leave these.
    (workspace.root / ".git" / "index.lock").touch()
    (workspace.root / ".dvc" / "tmp" / "rwlock").write_text('{"write": {"outp')
    assert_next_night_recovers(workspace, reviewed)


def test_a_killed_trainer_is_retried_in_the_same_night(workspace, reviewed):
    with start_night(workspace) as (night, log):
        wait_until(lambda: "student on cpu  epoch 1/3" in log.read_text(), interval_seconds=0.02)
        find_descendants("firemlops.stages.reproduction$", night)[0].kill()
        assert night.wait(300) == 0, log.read_text()
    assert "resumes after epoch 1" in log.read_text()
    assert_consistent(workspace, reviewed)


def test_a_deadline_stops_training_and_changed_inputs_start_it_again(workspace, reviewed):
    change_params(workspace, {"student": {"epochs": 500}, "night": {"deadline_hours": 45 / 3600}})
    result = run_script("firemlops", "-C", workspace.root, "nightly", env=build_environment())
    assert result.returncode == 1 and "night.deadline_hours" in result.stderr
    assert (
        workspace.get_checkpoint_path("student").exists()
        and find_processes_in(workspace.root) == []
    )
    run_git(workspace, "checkout", "params.yaml")
    assert "resumes" not in assert_next_night_recovers(workspace, reviewed)


def test_the_dvc_remote_is_unreachable(workspace, reviewed):
    store = workspace.root.parent / "store"
    moved_store = store.rename(store.with_name("unplugged"))
    store.touch()
    shutil.rmtree(workspace.sources / "frames")
    cache = (workspace.root / ".dvc" / "cache").rename(store.with_name("cache"))
    result = run_script("firemlops", "-C", workspace.root, "nightly", env=build_environment())
    assert result.returncode == 1 and "`dvc pull` stopped" in result.stderr
    attempts_query = "SELECT max(run_count) FROM task_run WHERE name LIKE 'pull_data%'"
    assert query_rows(workspace.state / "prefect" / "prefect.db", attempts_query) == [(4,)]

    # With the data here, only the push is deferred, and no commit is pushed without its data.
    shutil.copytree(cache, workspace.root / ".dvc" / "cache", dirs_exist_ok=True)
    night = run_firemlops_json("-C", workspace.root, "nightly", env=build_environment())
    assert night["decision"] == "promoted" and "not everything was pushed" in str(night["warnings"])
    assert resolve_commit(workspace, "HEAD") != run_git(workspace, "ls-remote", "origin")[:40]
    store.unlink()
    moved_store.rename(store)
    assert_next_night_recovers(workspace, reviewed)


def test_mlflow_is_unreachable(workspace, reviewed, tmp_path):
    run_firemlops_json("-C", workspace.root, "history")  # the copy's artifacts have moved
    address = f"http://127.0.0.1:{(port := find_free_port())}"
    command = [SCRIPTS / "mlflow", "server", "--workers=1", f"--port={port}"]
    command += [f"--backend-store-uri=sqlite:///{workspace.state}/mlflow/mlflow.db"]
    server_env = build_environment(DO_NOT_TRACK="1", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    env = build_environment(MLFLOW_TRACKING_URI=address)
    with start_process(command, tmp_path / "mlflow.log", env=server_env, cwd=tmp_path) as server:
        wait_until(lambda: httpx.get(f"{address}/health", trust_env=False))
        with start_night(workspace, env) as (night, log):
            wait_until(lambda: "student on cpu" in log.read_text())
            os.killpg(server.pid, 9)
            assert night.wait(300) == 1 and "Error: MLflow" in log.read_text()
    with start_process(command, tmp_path / "mlflow.log", env=server_env, cwd=tmp_path):
        wait_until(lambda: httpx.get(f"{address}/health", trust_env=False))
        assert_champion_loads(workspace, env)
        result = run_script("firemlops", "-C", workspace.root, "nightly", "--verbose", env=env)
        assert result.returncode == 0 and "Running stage" not in result.stderr
        assert_consistent(workspace, reviewed, env)


def test_the_disk_fills(reviewed, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    with ExitStack() as stack:
        stack.callback(subprocess.run, ["umount", "--lazy", disk])
        workspace = Workspace(shutil.copytree(reviewed[0], disk / "copy", symlinks=True) / "fires")
        command, log = (
            [SCRIPTS / "firemlops", "-C", workspace.root, "nightly", "--verbose"],
            tmp_path / "log",
        )
        with start_process(command, log, env=build_environment()) as night:
            wait_until(
                lambda: "student on cpu  epoch 1/3" in log.read_text(), interval_seconds=0.02
            )
            subprocess.run(
                ["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], capture_output=True
            )
            assert night.wait(600) == 1 and "No space left" in log.read_text()
        assert_champion_loads(workspace)
        rejected_run = run_script("firemlops", "-C", workspace.root, "nightly")
        assert (
            rejected_run.returncode == 1
            and "Traceback" not in rejected_run.stderr + log.read_text()
        )
        (disk / "filler").unlink()
        assert_next_night_recovers(workspace, reviewed)


def test_two_nights_start_at_once(workspace, reviewed):
    with start_night(workspace) as (one, log), start_night(workspace) as (other, other_log):
        assert sorted([one.wait(300), other.wait(300)]) == [0, 1]
    assert "is in use by `firemlops" in log.read_text() + other_log.read_text()
    assert len(list_verdict_files(workspace.verdicts)) == 1
    assert_next_night_recovers(workspace, reviewed)


def test_prefect_restarts_in_mid_training(workspace, reviewed):
    with run_up(workspace, build_environment()) as up:
        run_id = up.api.start_nightly_run()
        wait_until(lambda: "teacher on cpu" in up.log.read_text())
        wait_until(lambda: "Running stage 'student'" in up.log.read_text())
        for server in find_descendants("prefect.server.api.server:create_app", up.process):
            server.kill()
        assert up.api.wait_for_end(run_id) == "COMPLETED"
        assert "Prefect ended with status -9; starting it again" in up.log.read_text()
        assert up.log.read_text().count("student on cpu") == 3
    assert len(read_curve(workspace.get_curve_path("student"))) == 3
    assert_next_night_recovers(workspace, reviewed)


def test_a_worker_dies_with_one_run_pending_and_then_with_one_running(workspace, reviewed):
    def kill_worker():
        (worker,) = find_descendants("prefect worker start", up.process)
        descendants = [worker, *worker.children(recursive=True)]
        os.killpg(worker.pid, 9)
        assert psutil.wait_procs(descendants, timeout=30)[1] == []

    with run_up(workspace, build_environment()) as up:
        pending = up.api.start_nightly_run()
        wait_until(lambda: up.api.get_state(pending) == "PENDING", interval_seconds=0.02)
        kill_worker()
        running = up.api.start_nightly_run()
        wait_until(lambda: "student on cpu" in up.log.read_text())
        (completed,) = (each["id"] for each in up.api.list_runs("COMPLETED"))
        kill_worker()
        assert up.api.wait_for_end(running, HEARTBEAT_TIMEOUT_SECONDS + 60) == "CRASHED"
        assert up.api.wait_for_end(up.api.start_nightly_run()) == "COMPLETED"
        assert up.api.get_state(completed) == "COMPLETED"
        assert_consistent(workspace, reviewed)
        descendants = up.process.children(recursive=True)
        up.process.kill()
        assert_no_orphans(descendants, workspace)
