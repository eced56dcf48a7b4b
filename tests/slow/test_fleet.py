"""Nightly runs on the shared stack, with training on a second worker in its own directory."""

import json
import shutil

import httpx
import psutil
import pytest
import toy
from helpers import find_processes_in, run_firemlops_json, run_script
from nights import capture_output_text, create_remote_workspace, find_descendants, get_command_line
from servers import wait_until
from stack import run_stack

from firemlops.core.files import compute_file_sha256
from firemlops.data.catalog.verdicts import load_active_verdicts
from firemlops.demo.synthetic_images import draw_scenes
from firemlops.registry.pruning import prune_versions
from firemlops.registry.store import open_registry
from firemlops.review.sync import open_queue
from firemlops.workspace import Workspace
from firemlops.workspace.git import commit_all, resolve_commit, run_git
from firemlops.workspace.scaffold import change_params


@pytest.fixture(scope="module")
def workspace(scenes, tmp_path_factory):
    workspace = create_remote_workspace(tmp_path_factory.mktemp("nights"), scenes, "s3://dvc")
    change_params(workspace, {"night": {"gpu_pool": "gpu"}, "train": {"processes": 2}})
    commit_and_push(workspace)
    return workspace


@pytest.fixture(scope="module")
def stack(workspace, tmp_path_factory):
    with run_stack(base := tmp_path_factory.mktemp("stack"), workspace) as stack:
        stack.worker = stack.start("gpu-worker", env={"FIREMLOPS_WORKER_DIR": str(base / "worker")})
        stack.nights = stack.start("nights")
        wait_until(lambda: "Ctrl-C" in stack.nights.log.read_text())
        yield stack


def commit_and_push(workspace):
    commit_all(workspace, "A user's commit")
    run_git(workspace, "push", "origin", "HEAD")


def run_on_stack(stack, workspace, command):
    return run_firemlops_json("-C", workspace.root, command, env=stack.get_environment("nights"))


def list_training_runs(stack, *states):
    return [each for each in stack.api.list_runs(*states) if each["work_pool_name"] == "gpu"]


def test_the_servers_refuse_unauthenticated_requests(stack):
    address = {name: f"http://127.0.0.1:{port}" for name, port in stack.ports.items()}
    models = f"{address['mlflow']}/api/2.0/mlflow/registered-models/search"
    login = ("admin", stack.get_environment("nights")["MLFLOW_TRACKING_PASSWORD"])
    with httpx.Client(trust_env=False, timeout=60) as client:
        assert client.post(f"{address['prefect']}/api/flows/filter").status_code == 401
        assert client.get(f"{address['s3']}/dvc").status_code == 403
        assert client.get(address["app"]).status_code == 403
        assert (
            "default-src 'self'"
            in client.get(address["prefect"]).headers["content-security-policy"]
        )
        assert client.get(models).status_code == 401
        assert client.get(models, auth=login).status_code == 200
        assert client.get(models, auth=login, headers={"Host": "other:5000"}).status_code == 403


def test_a_run_trains_on_the_second_worker_by_ddp_and_promotes(stack, workspace):
    assert stack.api.wait_for_end(stack.api.start_nightly_run()) == "COMPLETED", (
        stack.nights.log.read_text()
    )
    assert run_on_stack(stack, workspace, "status")["champion"]["version"] == 1
    assert "student on cpu x2  epoch 5/5" in stack.worker.log.read_text()
    assert "on cpu" not in stack.nights.log.read_text()
    (worker_weights,) = (stack.base / "worker").glob("*/outputs/student.pt")
    assert compute_file_sha256(worker_weights) == compute_file_sha256(
        workspace.get_weights_path("student")
    )
    assert not (workspace.state / "mlflow" / "mlflow.db").exists()
    assert run_on_stack(stack, workspace, "doctor")["passed"]


def test_the_run_after_a_kill_reattaches_to_the_training_and_keeps_the_verdicts(
    stack, workspace, monkeypatch
):
    monkeypatch.setenv(
        "FIFTYONE_DATABASE_URI", stack.get_environment("nights")["FIFTYONE_DATABASE_URI"]
    )
    with open_queue(workspace) as queue:
        (frames := queue.dataset.match({"split": "pool"})).tag_samples("reviewed")
        reviewed = set(frames.values("sha256"))
    killed_run_id = stack.api.start_nightly_run()
    wait_until(lambda: list_training_runs(stack, "RUNNING"))

    # Another machine's run, on the same registry, must not start meanwhile.
    other = shutil.copytree(workspace.root, stack.base / "other", symlinks=True)
    refused = run_script("firemlops", "-C", other, "nightly", env=stack.get_environment("nights"))
    assert refused.returncode == 1 and "running on another workspace" in refused.stderr

    for engine in find_descendants("prefect.engine", stack.nights.process):
        engine.kill()
    assert stack.api.wait_for_end(killed_run_id) == "CRASHED"
    assert stack.api.wait_for_end(stack.api.start_nightly_run()) == "COMPLETED"
    assert stack.worker.log.read_text().count("student on cpu x2  epoch 3/3") == 1
    assert run_on_stack(stack, workspace, "status")["champion"]["version"] == 2
    assert reviewed and set(load_active_verdicts(workspace.verdicts)) == reviewed
    assert stack.api.list_runs("RUNNING") == stack.api.list_runs("RUNNING", kind="task") == []


def test_a_new_clone_continues_without_training(stack, workspace):
    run_git(workspace, "clone", "../origin.git", "../restored")
    restored, run_count = (
        Workspace(workspace.root.with_name("restored")),
        len(list_training_runs(stack)),
    )
    result = run_on_stack(stack, restored, "nightly")
    assert (result["decision"], result["version"], len(list_training_runs(stack))) == (
        "unchanged",
        2,
        run_count,
    )
    assert load_active_verdicts(restored.verdicts) == load_active_verdicts(workspace.verdicts)


def test_the_deadline_stops_the_training_on_the_worker(stack, workspace):
    change_params(workspace, {"teacher": {"epochs": 900}, "night": {"deadline_hours": 40 / 3600}})
    result = run_script(
        "firemlops", "-C", workspace.root, "nightly", env=stack.get_environment("nights")
    )
    run_git(workspace, "checkout", "params.yaml")
    assert result.returncode == 1 and "night.deadline_hours" in result.stderr
    wait_until(lambda: list_training_runs(stack, "CANCELLED"), interval_seconds=1)
    wait_until(lambda: not find_processes_in(stack.base / "worker"), 60)


def test_a_job_that_requires_cuda_fails_at_once_and_is_not_retried(stack, workspace, tmp_path):
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine may have a GPU")
    draw_scenes(tmp_path / "more", "train", range(700, 704), dusk_fraction=0.5)
    run_firemlops_json("-C", workspace.root, "import", tmp_path / "more", "--keep-splits")
    change_params(workspace, {"train": {"device": "cuda"}})
    result = run_script(
        "firemlops", "-C", workspace.root, "nightly", env=stack.get_environment("nights")
    )
    assert result.returncode == 1 and "torch finds no CUDA GPU" in result.stderr
    assert len(list_training_runs(stack, "FAILED")) == 1
    assert not list((stack.base / "worker").glob("*/data/sources/more/"))


def test_retention_works_through_the_server(stack, workspace, monkeypatch):
    for name, value in stack.get_environment("nights").items():
        if name.startswith("MLFLOW"):
            monkeypatch.setenv(name, value)
    copy = Workspace(shutil.copytree(workspace.root, stack.base / "pruned", symlinks=True))
    change_params(copy, {"registry": {"keep_versions": 1}})
    with open_registry(copy) as registry:
        old, new = (
            toy.register_toy_model(registry, toy.ToyDetector(min_fire_level=level))
            for level in (0.6, 0.7)
        )
        prune_versions(registry, new)
        assert [version.number for version in registry.list_versions()] == [4, 2, 1]
        assert all(each.is_dir for each in registry.client.list_artifacts(old.run_id))


def test_no_secret_reaches_a_log_a_run_or_git(stack, workspace):
    databases = ("prefect", "mlflow", "mlflow_auth")
    texts = [
        capture_output_text("pg_dump", name, env=stack.postgres_environment) for name in databases
    ]
    texts += [run_git(workspace, "--git-dir=../origin.git", "log", "--all", "--patch")]
    logs = [*stack.base.glob("*.log"), *(workspace.state / "logs").iterdir()]
    texts += [log.read_text(errors="replace") for log in logs]
    texts += [json.dumps(run_on_stack(stack, workspace, "doctor"))]
    texts += map(get_command_line, psutil.Process().children(recursive=True))
    assert resolve_commit(workspace, "HEAD") in texts[3] and "fire-detector" in texts[0]
    assert len(stack.secrets) == 6
    assert [(s, n) for s in stack.secrets for n, text in enumerate(texts) if s in text] == []
