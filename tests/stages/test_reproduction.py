"""Reproduction through the real DVC, with stages that train nothing."""

import json
import subprocess
import sys
import time

import psutil
import pytest
from helpers import CHECKOUT, find_processes_in, run_script
from ruamel.yaml import YAML

from firemlops.core.yaml_files import read_yaml
from firemlops.errors import TransientError, UserError
from firemlops.stages import reproduction
from firemlops.stages.fingerprint import STAGE_SETTINGS
from firemlops.stages.reproduction import DeadlineError, list_outdated_stages, reproduce_stages
from firemlops.workspace import Workspace
from firemlops.workspace.scaffold import change_params

REPRODUCE_SCRIPT = """
import pathlib
from firemlops.stages.reproduction import reproduce_stages
from firemlops.workspace import Workspace
reproduce_stages(Workspace(pathlib.Path.cwd()), "custom")
"""


def add_custom_stage(workspace, command):
    pipeline = read_yaml(path := workspace.root / "dvc.yaml")
    stage = {"cmd": command, "deps": ["outputs/code/export.json"], "outs": ["outputs/custom.json"]}
    pipeline["stages"]["custom"] = stage
    YAML().dump(pipeline, path)


def test_the_template_runs_every_stage_by_the_command_that_is_run_in_process():
    pipeline = read_yaml(CHECKOUT / "dvc.yaml")
    assert pipeline["vars"] == [{"run": reproduction._STAGE_COMMAND}]
    assert pipeline["stages"].keys() == {"code", *STAGE_SETTINGS}
    for stage in STAGE_SETTINGS:
        assert f"outputs/code/{stage}.json" in pipeline["stages"][stage]["deps"]


@pytest.mark.slow
def test_a_custom_stage_runs_and_an_edit_to_params_is_neither_used_nor_recorded(workspace):
    """This also fails if DVC no longer calls `cmd_run`, since a shell would read the edit."""
    add_custom_stage(workspace, "cp outputs/code/export.json outputs/custom.json")
    pinned = workspace.with_params(workspace.params)
    change_params(workspace, {"export": {"nms_iou": 0.123}})
    reproduce_stages(pinned, "custom")
    assert '"nms_iou": 0.5' in (workspace.outputs / "custom.json").read_text()
    assert "0.123" not in (workspace.root / "dvc.lock").read_text()
    assert list_outdated_stages(pinned, "custom") == []
    assert list_outdated_stages(workspace, "custom") == ["custom"]


@pytest.mark.slow
def test_plain_dvc_works_with_a_params_file_that_has_only_its_format(workspace):
    add_custom_stage(workspace, "cp outputs/code/export.json outputs/custom.json")
    workspace.params_file.write_text("format: 3\n")
    result = run_script("dvc", "repro", "custom", cwd=workspace.root)
    assert result.returncode == 0, result.stderr
    assert list_outdated_stages(Workspace(workspace.root), "custom") == []
    workspace.params_file.write_text("format: 3\nexport: {nms_iou: 0.6}\n")
    status = json.loads(run_script("dvc", "status", "--json", "code", cwd=workspace.root).stdout)
    assert {"changed deps": {"params.yaml": {"export": "new"}}} in status["code"]


@pytest.mark.slow
def test_bad_input_raises_its_user_error_in_the_parent(workspace):
    with pytest.raises(UserError, match=r"validate stage stopped: .* no labelled") as error:
        reproduce_stages(workspace, "validate")
    assert not isinstance(error.value, TransientError)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"), [("exit 3", "'custom'.*exited with 3"), ("kill -9 $PPID", "status -9")]
)
def test_a_failed_command_and_a_killed_child_are_transient(command, message, workspace):
    add_custom_stage(workspace, command)
    with pytest.raises(TransientError, match=message):
        reproduce_stages(workspace, "custom")


@pytest.mark.slow
def test_the_deadline_stops_the_child(workspace):
    add_custom_stage(workspace, "sleep 100")
    with pytest.raises(DeadlineError):
        reproduce_stages(workspace, "custom", deadline=time.time() + 2)
    assert find_processes_in(workspace.root) == []


@pytest.mark.slow
def test_a_killed_parent_leaves_no_descendant_even_in_another_session(workspace):
    add_custom_stage(workspace, "setsid sleep 100 & echo pid $!; wait")
    command = [sys.executable, "-c", REPRODUCE_SCRIPT]
    with subprocess.Popen(command, cwd=workspace.root, stderr=subprocess.PIPE) as parent:
        pid = next(int(line[4:]) for line in parent.stderr if line.startswith(b"pid "))
        descendants = psutil.Process(parent.pid).children(recursive=True)
        assert psutil.Process(pid) in descendants
        parent.kill()
    assert psutil.wait_procs(descendants, timeout=20)[1] == []
