"""The tasks' shared state, and the parts of a run that need no server."""

from datetime import UTC, datetime

import pytest
import toy

from firemlops.core.files import write_json
from firemlops.errors import TransientError, UserError
from firemlops.orchestration import tasks
from firemlops.orchestration.summary import Summary
from firemlops.orchestration.warm_start import is_start_current, update_start
from firemlops.registry.promotion import gate_candidate, promote_version, roll_back_champion
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import load_catalog


def test_an_optional_step_adds_each_warning_once(tmp_path):
    run = tasks.PipelineRun(Workspace(tmp_path))
    for error in (UserError("a"), UserError("a"), TransientError("b")):
        with run.warn_on_error("skipped"):
            raise error
    assert run.warnings == ["skipped: a", "skipped: b"]
    with pytest.raises(KeyError), run.warn_on_error("skipped"):
        raise KeyError


def test_a_summary_keeps_a_file_name_as_text():
    error = OSError(f"a\n\n{toy.INJECTION_TEXT}\r# b mongodb://ann:secret@db")
    summary = Summary.from_error("fires", error)
    assert all(line.startswith("    ") for line in summary.markdown.splitlines())
    assert "secret" not in f"{summary}"


@pytest.mark.slow
def test_a_rollback_outdates_the_start_unless_its_child_was_promoted(registry):
    workspace = registry.workspace
    candidate = toy.register_toy_model(registry, toy.ToyDetector(min_fire_level=0.6))
    assert gate_candidate(registry, candidate).decision == "promoted"
    update_start(workspace, load_catalog(workspace))
    fields = {"version": 2, "scratch_at": datetime.now(UTC).isoformat()}
    write_json(workspace.start_metadata_path, workspace.read_start_metadata() | fields)
    assert is_start_current(workspace)

    roll_back_champion(registry, "alarms at dusk")
    toy.register_toy_model(registry, toy.ToyDetector(min_fire_level=0), parent=2)
    assert not is_start_current(workspace)
    assert promote_version(registry, 3, "it fixes dusk").decision == "promoted"
    assert roll_back_champion(registry).version == 1
    assert is_start_current(workspace)
