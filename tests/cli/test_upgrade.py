import json
from pathlib import Path

import pytest
from helpers import SCRIPTS, build_bare_environment, run_firemlops_json, run_script
from old_workspace import downgrade_workspace, replace_text
from servers import find_free_port

from firemlops.workspace.git import run_git

pytestmark = pytest.mark.slow


def test_commands_name_the_upgrade_until_it_has_run(workspace):
    root = downgrade_workspace(workspace).root
    for command in (["firemlops", "nightly"], ["firemlops", "up"], ["dvc", "repro"]):
        result = run_script(*command, cwd=root)
        assert result.returncode and "Traceback" not in result.stderr
        assert result.stderr.splitlines()[0].endswith("Run `firemlops upgrade`")
    report = json.loads(run_script("firemlops", "doctor", "--json", cwd=root).stdout)
    problems = [check for check in report["checks"] if check["state"] == "problem"]
    assert [(check["name"], check["fix"]) for check in problems] == [("flow", "firemlops upgrade")]
    assert run_firemlops_json("status", cwd=root)["champion"] is None

    replace_text(root / "dvc.yaml", "params: [export]", "params: [export, classes]")
    (root / "flows" / "weekly.py").write_text("from firemlops.ops import tasks\n")
    (scripts_link := workspace.state / "bin").unlink()
    scripts_link.symlink_to(root / "previous-installation")
    (module_link := root / "outputs/code/export/firemlops.config").parent.mkdir(parents=True)
    module_link.symlink_to(scripts_link / "config.py")
    output = run_script("firemlops", "upgrade", cwd=root).stdout
    assert "\n-from firemlops.ops import tasks\n" in output
    assert "Not kept: your edit of dvc.yaml" in output and "weekly.py imports" in output
    backup = output.partition("Your copy of dvc.yaml is ")[2].splitlines()[0]
    assert "[export, classes]" in Path(backup).read_text()
    assert scripts_link.readlink() == SCRIPTS and not module_link.is_symlink()
    assert run_firemlops_json("upgrade", cwd=root)["changes"] == []
    assert "firemlops import PATH" in run_script("firemlops", "nightly", cwd=root).stderr


def test_a_locked_workspace_or_an_unreachable_server_changes_nothing(workspace):
    root = downgrade_workspace(workspace).root
    with workspace.acquire_writer_lock():
        assert "is in use by" in run_script("firemlops", "upgrade", cwd=root).stderr
    environment = build_bare_environment(
        PREFECT_API_URL=f"http://127.0.0.1:{find_free_port()}/api", PREFECT_CLIENT_MAX_RETRIES="0"
    )
    result = run_script("firemlops", "upgrade", cwd=root, env=environment)
    assert result.returncode == 1 and "PREFECT_API_URL" in result.stderr
    assert run_git(workspace, "status", "--short") == ""
    assert not (root / "template.lock").exists()
