"""The state in which a worker's flow ends tells the night whether to retry."""

import json

import pytest
from helpers import build_bare_environment, run_script

from firemlops.orchestration.training_job import TRANSIENT_STATE

SCRIPT = """
import json, pathlib
from firemlops.orchestration.flow_runner import connect_prefect
from firemlops.workspace import Workspace
connect_prefect(Workspace(pathlib.Path.cwd()))
from prefect import get_client
from firemlops.orchestration.training_job import train
from firemlops.stages.code_digest import compute_code_digest
states = []
for code in (compute_code_digest("teacher", "student"), "another release"):
    run_id = train("0" * 40, code, return_state=True).state_details.flow_run_id
    state = get_client(sync_client=True).read_flow_run(run_id).state
    states.append([state.type.value, state.name, state.message])
print(json.dumps(states))
"""


@pytest.mark.server
@pytest.mark.slow
def test_an_unreachable_repository_is_transient_and_another_release_is_not(tmp_path):
    env = build_bare_environment(
        FIREMLOPS_REPOSITORY=str(tmp_path / "missing.git"), FIREMLOPS_WORKER_DIR=str(tmp_path)
    )
    result = run_script("python", "-c", SCRIPT, cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stderr
    unreachable, mismatched = json.loads(result.stdout)
    assert unreachable[:2] == ["FAILED", TRANSIENT_STATE] and "git fetch" in unreachable[2]
    assert mismatched[:2] == ["FAILED", "Failed"] and "code digest mismatch" in mismatched[2]
