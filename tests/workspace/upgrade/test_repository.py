import codecs
import shutil
from pathlib import Path

import pytest
from helpers import CHECKOUT
from old_workspace import OLD_TEMPLATES, downgrade_workspace, replace_text

from firemlops.core.files import read_json, write_atomically, write_json
from firemlops.core.yaml_files import read_yaml
from firemlops.errors import UserError
from firemlops.workspace import Workspace, git_sync, templates
from firemlops.workspace.git import commit_all, resolve_commit, run_git
from firemlops.workspace.templates import UPGRADED_FILES, require_current_templates
from firemlops.workspace.upgrade import files, repository
from firemlops.workspace.upgrade.repository import require_upgradable, upgrade_repository

FLOW = "flows/nightly.py"
USER_STAGE = "  archive:\n    cmd: cp outputs/model.onnx archive.onnx\n\n"


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path / "fires")
    write_atomically(workspace.params_file, "format: 3\nnight: {git_remote: origin}\n")
    run_git(workspace, "init", "--quiet")
    return downgrade_workspace(workspace)


def add_user_stage(workspace):
    replace_text(workspace.root / "dvc.yaml", "plots:", f"{USER_STAGE}plots:")


def add_conflicting_edit(workspace):
    replace_text(workspace.root / "dvc.yaml", "params: [export]", "params: [export, classes]")


def read_upgraded_files(directory):
    return {name: (directory / name).read_bytes() for name in UPGRADED_FILES}


def clone_workspace(workspace, name):
    run_git(workspace, "clone", "--quiet", "../origin.git", f"../{name}")
    return Workspace(workspace.root.with_name(name))


@pytest.mark.parametrize("version_index", [0, -1])
def test_an_unedited_workspace_gets_the_templates_in_one_commit(version_index, workspace):
    downgrade_workspace(workspace, version_index)
    with pytest.raises(UserError, match=r"dvc.yaml, flows/nightly.py .* Run `firemlops upgrade`"):
        require_current_templates(workspace)
    head = resolve_commit(workspace, "HEAD")
    changes, commit = upgrade_repository(workspace)
    assert read_upgraded_files(workspace.root) == read_upgraded_files(CHECKOUT)
    assert not any(change.dropped_edits for change in changes)
    (flow_change,) = (change for change in changes if change.name == FLOW)
    assert "\n-from firemlops.ops import tasks\n" in flow_change.diff
    assert run_git(workspace, "rev-list", f"{head}..HEAD") == commit
    assert run_git(workspace, "status", "--short") == ""
    require_current_templates(workspace)
    assert upgrade_repository(workspace) == ([], None)


@pytest.mark.parametrize(("bom", "newline"), [(b"", b"\n"), (codecs.BOM_UTF8, b"\r\n")])
def test_edits_line_endings_and_the_file_mode_are_kept(bom, newline, workspace):
    add_user_stage(workspace)
    with (workspace.root / ".gitignore").open("ab") as file:
        file.write(b"/caf\xe9/")
    for path in (workspace.root / name for name in UPGRADED_FILES):
        path.write_bytes(bom + path.read_bytes().replace(b"\n", newline))
    (workspace.root / FLOW).chmod(0o755)
    (workspace.root / "data" / "README.md").unlink()
    commit_all(workspace, "Edit")
    changes, _ = upgrade_repository(workspace)
    assert not any(change.dropped_edits for change in changes)
    expected = (CHECKOUT / "dvc.yaml").read_text().replace("plots:", f"{USER_STAGE}plots:")
    assert (workspace.root / "dvc.yaml").read_bytes() == bom + expected.encode().replace(
        b"\n", newline
    )
    assert b"/caf\xe9/" in (workspace.root / ".gitignore").read_bytes()
    assert (workspace.root / FLOW).stat().st_mode & 0o777 == 0o755
    assert not (workspace.root / "data" / "README.md").exists()
    assert run_git(workspace, "status", "--short", "--untracked-files=no") == ""
    require_current_templates(workspace)


def test_a_conflicting_edit_is_reported_with_a_backup(workspace):
    add_user_stage(workspace)
    add_conflicting_edit(workspace)
    original = (workspace.root / "dvc.yaml").read_text()
    (change,) = (change for change in upgrade_repository(workspace)[0] if change.dropped_edits)
    (edit,) = change.dropped_edits
    assert edit.added == [original.splitlines()[edit.line - 1]] == ["    params: [export, classes]"]
    assert Path(change.backup).read_text() == original
    stages = read_yaml(workspace.root / "dvc.yaml")["stages"]
    assert stages.pop("archive") and stages == read_yaml(CHECKOUT / "dvc.yaml")["stages"]


@pytest.mark.slow
def test_a_flow_keeps_the_added_lines_that_still_run(workspace):
    path, gate_line = workspace.root / FLOW, "        outcome = tasks.gate("
    replace_text(path, "from prefect", "import logging\nfrom prefect")
    replace_text(path, gate_line, f"        logging.info(candidate)\n{gate_line}")
    replace_text(
        path, "        tasks.pull_data", "        print(warnings)\n        tasks.pull_data"
    )
    (change,) = (change for change in upgrade_repository(workspace)[0] if change.dropped_edits)
    (edit,) = change.dropped_edits
    assert edit.added == ["        print(warnings)"] and "define warnings" in edit.reason
    lines = path.read_text().splitlines()
    assert "tasks.gate" in lines[lines.index("        logging.info(candidate)") + 1]
    template_lines = (CHECKOUT / FLOW).read_text().splitlines()
    assert [line for line in lines if "logging" not in line] == template_lines


def test_staged_and_unstaged_edits_stay_uncommitted(workspace):
    add_user_stage(workspace)
    (workspace.root / "notes.txt").write_text("a note")
    run_git(workspace, "add", "dvc.yaml", "notes.txt")
    replace_text(workspace.root / "dvc.yaml", "archive.onnx", "unstaged.onnx")
    upgrade_repository(workspace)
    assert run_git(workspace, "status", "--short").split() == ["MM", "dvc.yaml", "A", "notes.txt"]
    template = (CHECKOUT / "dvc.yaml").read_text().strip()
    assert run_git(workspace, "show", "HEAD:dvc.yaml") == template
    assert run_git(workspace, "show", ":dvc.yaml").replace(USER_STAGE, "") == template
    assert "unstaged.onnx" in (workspace.root / "dvc.yaml").read_text()


@pytest.mark.parametrize(
    ("module", "function_name", "call_count"),
    [
        *((files, "write_atomically", count) for count in (1, 2, 3)),
        (repository, "_upgrade_index", 1),
        (repository, "write_template_lock", 2),
    ],
)
def test_an_interrupted_upgrade_resumes_with_the_same_result(
    module, function_name, call_count, workspace, monkeypatch
):
    add_user_stage(workspace)
    add_conflicting_edit(workspace)
    original = (workspace.root / "dvc.yaml").read_text()
    function, calls = getattr(module, function_name), []

    def interrupt_after_calls(*arguments):
        if len(calls) == call_count:
            raise KeyboardInterrupt
        calls.append(arguments)
        return function(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, function_name, interrupt_after_calls)
        upgrade_repository(workspace)
    with pytest.raises(UserError, match="firemlops upgrade"):
        require_current_templates(workspace)
    (change,) = (change for change in upgrade_repository(workspace)[0] if change.dropped_edits)
    assert len(change.dropped_edits) == 1 and Path(change.backup).read_text() == original
    expected = (CHECKOUT / "dvc.yaml").read_text().replace("plots:", f"{USER_STAGE}plots:")
    assert (workspace.root / "dvc.yaml").read_text() == expected
    assert run_git(workspace, "status", "--short") == "M dvc.yaml"
    assert run_git(workspace, "rev-list", "--count", "HEAD") == "2"


def test_a_nightly_run_pushes_the_upgrade_and_other_clones_become_current(workspace):
    add_user_stage(workspace)
    commit_all(workspace, "Add a stage")
    run_git(workspace, "clone", "--quiet", "--bare", ".", "../origin.git")
    first, pulling, upgrading = (clone_workspace(workspace, name) for name in "abc")
    upgrade_repository(first)
    git_sync.push_commits(first)
    run_git(pulling, "pull", "--quiet")
    upgrade_repository(upgrading)
    git_sync.pull_commits(upgrading)
    for clone in (pulling, upgrading):
        require_current_templates(clone)
        assert read_upgraded_files(clone.root) == read_upgraded_files(first.root)
        assert upgrade_repository(clone) == ([], None)


def test_a_later_release_only_changes_the_templates(workspace, tmp_path, monkeypatch):
    upgrade_repository(workspace)
    add_user_stage(workspace)
    later = shutil.copytree(workspace.root, tmp_path / "later", ignore=lambda *_: [".git"])
    shutil.copy(CHECKOUT / "dvc.yaml", later)
    monkeypatch.setattr(templates, "TEMPLATE_DIRECTORY", later)
    write_atomically(later / "data" / "README.md", "Reworded\n")
    require_current_templates(workspace)
    replace_text(later / "dvc.yaml", "stages:\n", "stages:\n  new: {cmd: echo}\n")
    require_current_templates(workspace, FLOW)
    with pytest.raises(UserError, match=r"has dvc\.yaml from an earlier release"):
        require_current_templates(workspace)
    changes, _ = upgrade_repository(workspace)
    assert [change.name for change in changes] == ["dvc.yaml", "data/README.md", "template.lock"]
    assert read_yaml(workspace.root / "dvc.yaml")["stages"].keys() >= {"new", "archive"}
    require_current_templates(workspace)


def test_an_old_flow_that_is_restored_after_the_upgrade_is_upgraded_again(workspace):
    upgrade_repository(workspace)
    (workspace.root / FLOW).write_text(OLD_TEMPLATES[FLOW][0])
    with pytest.raises(UserError, match=r"has flows/nightly\.py from an earlier release"):
        require_current_templates(workspace)
    assert [change.name for change in upgrade_repository(workspace)[0]] == [FLOW]
    assert read_upgraded_files(workspace.root) == read_upgraded_files(CHECKOUT)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"release": "99.0"}, "Install firemlops 99.0 or later"),
        ({"format": 2}, "format 2"),
        ({"files": 1}, "is damaged"),
    ],
)
def test_a_later_or_damaged_lock_is_refused(changes, message, workspace):
    templates.write_template_lock(workspace.root)
    write_json(path := workspace.root / "template.lock", read_json(path) | changes)
    for check in (require_current_templates, require_upgradable):
        with pytest.raises(UserError, match=message):
            check(workspace)


def test_an_unfinished_merge_is_refused(workspace):
    (workspace.root / ".git" / "MERGE_HEAD").write_text(resolve_commit(workspace, "HEAD"))
    with pytest.raises(UserError, match="unfinished git merge"):
        require_upgradable(workspace)


def test_the_source_checkout_is_current():
    require_current_templates(checkout := Workspace(CHECKOUT))
    assert templates.is_source_checkout(checkout)
    assert upgrade_repository(checkout) == ([], None)
