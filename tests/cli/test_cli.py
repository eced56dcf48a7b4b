import json
import subprocess
import sys

import pytest
from helpers import build_bare_environment, run_firemlops_json, run_script, write_yolo

pytestmark = pytest.mark.slow
HEAVY_LIBRARIES = {"dvc", "fiftyone", "great_expectations", "mlflow", "prefect"}


def list_loaded_modules(statement):
    code = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.mark.parametrize(
    ("statement", "forbidden"),
    [
        ("import firemlops.cli.app", HEAVY_LIBRARIES | {"torch", "numpy", "pydantic"}),
        ("from firemlops import Detector", HEAVY_LIBRARIES | {"torch"}),
        ("import firemlops.stages.student, firemlops.stages.export", HEAVY_LIBRARIES),
    ],
)
def test_heavy_libraries_load_only_where_they_are_needed(statement, forbidden):
    assert list_loaded_modules(statement) & forbidden == set()


def assert_one_message(result, text):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ") and text in line


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["import", "/no/[such]/path"], "/no/[such]/path: no such"),
        (["demo", "--data", "/no/such/path"], "no such"),
        (["import", "flows"], "no images"),
        (["nightly"], "firemlops import PATH"),
        (["validate"], "firemlops import PATH"),
        (["detect", "missing.jpg"], "no such file"),
        (["evaluate", "champion"], "no champion yet"),
        (["evaluate", "7"], "not found"),
        (["init", "."], "not an empty directory"),
        (["-C", "/", "status"], "not a workspace"),
    ],
)
def test_a_user_error_gets_one_message_and_no_traceback(arguments, text, workspace):
    assert_one_message(run_script("firemlops", *arguments, cwd=workspace.root), text)


@pytest.mark.parametrize("command", ["nightly", "status", "validate", "review"])
def test_an_unknown_key_gets_one_message(command, workspace):
    with (workspace.root / "params.yaml").open("a") as file:
        file.write("epochs: 3\n")
    result = run_script("firemlops", "--json", "-C", workspace.root, command)
    assert_one_message(result, "params.yaml: unknown key 'epochs'")
    assert list(json.loads(result.stdout)) == ["error"]


def test_bad_usage_exits_with_2(workspace):
    result = run_script("firemlops", "import", ".", "--map", "fire", cwd=workspace.root)
    assert result.returncode == 2


def test_status_of_a_new_workspace_suggests_import(workspace):
    status = run_firemlops_json("-C", workspace.root, "status")
    assert (status["champion"], status["review_queue"]) == (None, 0)
    assert "import" in status["next"]


def test_a_second_writer_gets_an_error_that_names_the_lock_owner(workspace):
    with workspace.acquire_writer_lock():
        assert_one_message(run_script("firemlops", "-C", workspace.root, "nightly"), "is in use by")


def test_dvc_repro_without_data_suggests_import(workspace):
    result = run_script("dvc", "repro", cwd=workspace.root)
    assert result.returncode and "firemlops import PATH" in result.stderr
    assert "Traceback" not in result.stderr


def test_failed_validation_stops_dvc_repro_before_training(workspace, tmp_path):
    dataset = write_yolo(tmp_path / "dataset", {"train/a.jpg": "0 0.5 0.5 0.2 0.2"})
    run_firemlops_json("-C", workspace.root, "import", dataset, "--keep-splits")
    result = run_script("dvc", "repro", cwd=workspace.root)
    assert result.returncode and "checks.min_train_images" in result.stderr
    assert "teacher" not in result.stdout


def test_a_failing_registry_is_not_reported_as_empty(workspace, tmp_path):
    environment = build_bare_environment(MLFLOW_TRACKING_URI="nonsense://registry")
    assert_one_message(
        run_script("firemlops", "-C", workspace.root, "status", env=environment), "MLflow"
    )
