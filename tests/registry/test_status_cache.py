"""The cached champion and last decision, which `status` and `detect` read."""

import subprocess
from pathlib import Path

import pytest
from helpers import run_script
from toy import ToyDetector, register_toy_model

from firemlops.core.files import write_json
from firemlops.errors import UserError
from firemlops.registry.status_cache import get_current_champion, get_registry_status
from firemlops.workspace.git import commit_all, run_git

pytestmark = pytest.mark.slow


def test_a_history_that_cannot_be_read_does_not_stop_a_camera(registry):
    registry.client.set_registered_model_tag(
        registry.name, "firemlops_move_000002", '{"format": 9}'
    )
    with pytest.raises(UserError, match="later release"):
        get_registry_status(registry.workspace)
    assert get_current_champion(registry.workspace)["version"] == 1


def test_the_champion_is_resolved_without_mlflow_until_the_registry_changes(registry):
    code = (
        "import sys; from firemlops.cli.model import resolve_model_file; "
        "print(resolve_model_file('champion').name, 'mlflow' in sys.modules)"
    )

    def resolve_champion():
        return run_script("python", "-c", code, cwd=registry.workspace.root).stdout.split()

    first = registry.get_onnx_path(registry.get_champion()).name
    assert [resolve_champion(), resolve_champion()] == [[first, "True"], [first, "False"]]
    other = register_toy_model(registry, ToyDetector(min_fire_level=0.6))
    registry.client.set_registered_model_alias(registry.name, "champion", str(other.number))
    assert resolve_champion() == [registry.get_onnx_path(other).name, "True"]


def test_a_cached_status_starts_no_process_and_opens_no_registry(registry, monkeypatch):
    workspace = registry.workspace
    expected = get_registry_status(workspace)
    assert (expected["champion"]["action"], expected["last_decision"]["version"]) == ("night", 1)
    monkeypatch.delattr("firemlops.registry.store.open_registry")
    # A ref that changes no record does not invalidate the status.
    branch = run_git(workspace, "branch", "--show-current")
    run_git(workspace, "update-ref", f"refs/remotes/origin/{branch}", "HEAD")
    assert get_registry_status(workspace) == expected
    monkeypatch.delattr(subprocess, "Popen")
    assert get_registry_status(workspace) == expected


def test_a_corrupt_copy_of_the_champion_is_downloaded_again(registry):
    file = Path(get_current_champion(registry.workspace)["onnx"])
    expected = file.read_bytes()
    file.write_bytes(b"corrupt")
    assert Path(get_current_champion(registry.workspace)["onnx"]).read_bytes() == expected


def test_a_change_of_a_packed_tracking_ref_invalidates_the_cache(registry):
    workspace = registry.workspace
    ref = f"refs/remotes/origin/{run_git(workspace, 'branch', '--show-current')}"
    record = workspace.root / "champions" / registry.name / "moves" / "later.json"
    write_json(record, {"format": 2})
    commit_all(workspace, "Add a record")
    record.unlink()
    run_git(workspace, "update-ref", ref, "HEAD~")
    run_git(workspace, "pack-refs", "--all")
    assert get_registry_status(workspace)["champion"]["version"] == 1

    run_git(workspace, "update-ref", ref, "HEAD")
    run_git(workspace, "pack-refs", "--all")
    with pytest.raises(UserError, match=r"later\.json has format 2"):
        get_registry_status(workspace)
