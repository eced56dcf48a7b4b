"""A night's commits, pulls and pushes, with real git and DVC remotes and a second clone."""

import json
import os
import shutil

import pytest
import toy
from helpers import run_script

from firemlops.data.catalog.verdicts import append_verdicts, build_undo_verdict, list_verdict_files
from firemlops.errors import TransientError, UserError
from firemlops.orchestration import fleet, tasks
from firemlops.orchestration.recovery import recover_interrupted_run
from firemlops.workspace import Workspace, git_sync, versioning
from firemlops.workspace.git import FALLBACK_IDENTITY, commit_all, resolve_commit, run_git
from firemlops.workspace.scaffold import change_params

pytestmark = pytest.mark.slow


@pytest.fixture
def clone(workspace, tmp_path):
    with (workspace.root / ".dvc" / "config").open("a") as config:
        config.write(f"    remote = store\n['remote \"store\"']\n    url = {tmp_path / 'store'}\n")
    toy.write_source(workspace, "old", {"a": toy.build_toy_frame("fire")})
    versioning.track_directory(workspace, workspace.sources / "old")
    run_git(workspace, "init", "--bare", str(tmp_path / "origin.git"))
    run_git(workspace, "remote", "add", "origin", str(tmp_path / "origin.git"))
    publish_changes(workspace)
    run_git(workspace, "clone", str(tmp_path / "origin.git"), str(tmp_path / "colleague"))
    return Workspace(tmp_path / "colleague")


def publish_changes(workspace):
    commit_all(workspace, "User commit")
    versioning.push_data(workspace)
    run_git(workspace, "push", "origin", "HEAD")


def add_verdict(workspace, name, tracked=True):
    append_verdicts(workspace.verdicts, [build_undo_verdict(name, 1, None)])
    if tracked:
        versioning.track_directory(workspace, workspace.verdicts)


def write_file(workspace, name, text):
    (workspace.root / name).write_text(text)


def test_only_the_managed_files_are_committed(workspace, clone):
    write_file(workspace, "staged.txt", "first")
    run_git(workspace, "add", "staged.txt")
    write_file(workspace, "staged.txt", "second")
    write_file(workspace, "untracked.txt", "mine")
    change_params(workspace, {"train": {"seed": 7}})
    before = run_git(workspace, "status", "--short")
    write_file(workspace, "metrics.json", "{}")

    assert git_sync.commit_managed_files(workspace, "Train")
    assert not git_sync.commit_managed_files(workspace, "Again")
    assert run_git(workspace, "show", "--name-only", "--format=") == "metrics.json"
    assert run_git(workspace, "status", "--short") == before
    assert run_git(workspace, "show", ":staged.txt") == "first"
    assert git_sync.list_uncommitted_inputs(workspace) == ["params.yaml"]
    git_sync.push_commits(workspace)
    assert git_sync.get_remote_commit(workspace) == resolve_commit(workspace, "HEAD")


def test_a_users_unfinished_merge_is_not_committed(workspace, clone):
    for each in (clone, workspace):
        write_file(each, "metrics.json", f'"{each.root.name}"')
    publish_changes(clone)
    commit_all(workspace, "Mine")
    run_git(workspace, "pull", "--no-rebase", "origin", "HEAD", check=False, env=FALLBACK_IDENTITY)
    with pytest.raises(UserError, match="merge of yours"):
        git_sync.commit_managed_files(workspace, "Train")
    assert run_git(workspace, "status", "--short") == "AA metrics.json"


def test_a_users_commits_are_not_pushed(workspace, clone):
    before = git_sync.get_remote_commit(workspace)
    commit_all(workspace, "Not ready")
    write_file(workspace, "metrics.json", "{}")
    git_sync.commit_managed_files(workspace, "Train")
    with pytest.raises(UserError, match="unpushed commits of yours"):
        git_sync.push_commits(workspace)
    assert run_git(workspace, "ls-remote", "origin")[:40] == before


def test_a_pull_never_overwrites_an_edit(workspace, clone):
    change_params(clone, {"train": {"seed": 1}})
    publish_changes(clone)
    change_params(workspace, {"train": {"seed": 2}})
    with pytest.raises(UserError, match=r"changed params\.yaml, and so have you"):
        git_sync.pull_commits(workspace)
    assert workspace.params.train.seed == 2

    manifest = workspace.sources / "old" / "images.jsonl"
    manifest.write_text("an edit")
    with pytest.raises(UserError, match="unsaved files") as error:
        versioning.pull_data(workspace)
    assert manifest.read_text() == "an edit" and not isinstance(error.value, TransientError)


def test_verdicts_from_two_machines_are_merged(workspace, clone):
    add_verdict(clone, "remote")
    write_file(clone, "metrics.json", '{"by": "remote"}')
    publish_changes(clone)
    add_verdict(workspace, "local")
    write_file(workspace, "metrics.json", '{"by": "local"}')
    git_sync.commit_managed_files(workspace, "Train")
    add_verdict(workspace, "local, before a kill", tracked=False)
    write_file(workspace, "notes.txt", "mine")
    with pytest.raises(UserError, match="newer commits"):
        run_git(workspace, "fetch")
        git_sync.push_commits(workspace)

    git_sync.pull_commits(workspace)
    versioning.pull_data(workspace)
    versioning.push_data(workspace)
    git_sync.push_commits(workspace)
    assert (workspace.root / "notes.txt").read_text() == "mine"
    assert git_sync.list_uncommitted_inputs(workspace) == []
    git_sync.pull_commits(clone)
    versioning.pull_data(clone)
    assert [len(list_verdict_files(each.verdicts)) for each in (clone, workspace)] == [3, 3]


def test_a_source_that_was_removed_on_the_remote_is_deleted(workspace, clone):
    versioning.untrack_directory(clone, clone.sources / "old")
    publish_changes(clone)
    git_sync.pull_commits(workspace)
    assert not (workspace.sources / "old").exists()


def test_an_unreachable_remote_is_retried_and_its_password_is_not_shown(workspace, clone, tmp_path):
    shutil.rmtree(tmp_path / "origin.git")
    with pytest.raises(TransientError):
        git_sync.pull_commits(workspace)
    assert str(UserError("no answer from https://ann:p@ss@git.invalid/a@b")).endswith(
        "from https://git.invalid/a@b"
    )


def test_truncated_files_and_stale_locks_are_repaired_only_after_a_failed_run(workspace, clone):
    add_verdict(workspace, "first")
    git_sync.commit_managed_files(workspace, "Collect")
    add_verdict(workspace, "second")
    with pytest.raises(OSError), recover_interrupted_run(workspace):
        write_file(workspace, "data/verdicts.dvc", "")
        write_file(workspace, "dvc.lock", "schema: '2.")
        write_file(workspace, ".git/index.lock", "")
        os.utime(workspace.root / ".git" / "index.lock", (1, 1))
        raise OSError("No space left on device")
    with recover_interrupted_run(workspace):
        versioning.pull_data(workspace)
        assert git_sync.commit_managed_files(workspace, "Collect")
    assert "nfiles: 2" in run_git(workspace, "show", "HEAD:data/verdicts.dvc")
    write_file(workspace, ".git/index.lock", "")
    with recover_interrupted_run(workspace):
        assert (workspace.root / ".git" / "index.lock").exists()


def test_a_run_reads_its_settings_after_the_pull_and_a_job_carries_those(workspace, clone):
    change_params(clone, {"train": {"seed": 1}})
    publish_changes(clone)
    tasks.pull_commits.fn(run := tasks.PipelineRun(workspace))
    change_params(workspace, {"train": {"seed": 2}})
    assert run.workspace.params.train.seed == 1 and run.workspace.has_params_file_changed()
    commit = fleet._commit_inputs(run.workspace)
    assert json.loads(run_git(workspace, "show", f"{commit}:params.yaml"))["train"]["seed"] == 1
    assert fleet._commit_inputs(run.workspace) == commit


def test_doctor_names_each_fix(workspace, clone, tmp_path):
    shutil.rmtree(tmp_path / "origin.git")
    change_params(workspace, {"night": {"gpu_pool": "gpu"}})
    result = run_script("firemlops", "-C", workspace.root, "doctor")
    states = {line[9:20].strip(): line[:8].strip() for line in result.stdout.splitlines()}
    expected = {"versions": "ok", "dvc remote": "ok", "git remote": "problem", "gpu": "problem"}
    assert result.returncode == 1 and states.items() >= (expected | {"schedule": "advice"}).items()
    assert "Fix: firemlops up" in result.stdout and "Fix: push this branch" in result.stdout
