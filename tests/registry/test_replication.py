"""The champion and its history reach a clone through real git and DVC remotes."""

import shutil
from dataclasses import asdict

import pytest
import toy
from helpers import run_firemlops_json
from mlflow.exceptions import MlflowException
from toy import ToyDetector, gate_toy_model, register_toy_model

from firemlops.core.files import compute_file_sha256
from firemlops.errors import UserError
from firemlops.orchestration import tasks
from firemlops.registry import history, promotion
from firemlops.registry.health import check_registry
from firemlops.registry.promotion import gate_candidate, promote_version, roll_back_champion
from firemlops.registry.publishing import publish_registry
from firemlops.registry.register import register_if_new
from firemlops.registry.replication import export_records, list_superseded_changes
from firemlops.registry.status_cache import get_current_champion, get_registry_status
from firemlops.registry.store import open_registry
from firemlops.registry.versions import FORMAT_TAG
from firemlops.workspace import Workspace, git_sync, versioning
from firemlops.workspace.git import NIGHT_TRAILER, commit_all, resolve_commit, run_git
from firemlops.workspace.scaffold import change_params

pytestmark = pytest.mark.slow
BETTER, BEST, WORSE = (ToyDetector(min_fire_level=level) for level in (0.6, 0, 0.72))


@pytest.fixture
def original(registry, tmp_path):
    """A pushed workspace whose champion, version 1, is only in its embedded store."""
    workspace = registry.workspace
    with (workspace.root / ".dvc" / "config").open("a") as config:
        config.write(f"    remote = store\n['remote \"store\"']\n    url = {tmp_path / 'store'}\n")
    versioning.track_directory(workspace, workspace.sources / "toy")
    run_git(workspace, "init", "--bare", str(tmp_path / "origin.git"))
    run_git(workspace, "remote", "add", "origin", str(tmp_path / "origin.git"))
    commit_all(workspace, "Add the remotes")
    versioning.push_data(workspace)
    run_git(workspace, "push", "origin", "HEAD")
    return workspace


def clone_workspace(original, name="clone"):
    """Clone `original`, and pull its images but no model."""
    parent = original.root.parent
    run_git(original, "clone", str(parent / "origin.git"), str(parent / name))
    versioning.pull_targets(clone := Workspace(parent / name), "data/sources/toy.dvc")
    toy.write_splits(clone)
    return clone


def run_pipeline(workspace, model):
    """Register `model` as the training result, and run the flow's gate tasks on it."""
    with open_registry(workspace) as registry:
        candidate = register_toy_model(registry, model)
    return run_gate_tasks(workspace, candidate)


def run_gate_tasks(workspace, candidate):
    run = tasks.PipelineRun(workspace)
    tasks.judge_candidate.fn(run, candidate)
    assert not tasks.publish_decision.fn(run)
    return run.outcome, run.warnings


def summarize_history(workspace):
    with open_registry(workspace) as registry:
        return [(c.action, c.previous, c.version) for c in history.list_alias_changes(registry)]


def get_champion_hash(workspace):
    with open_registry(workspace) as registry:
        return compute_file_sha256(registry.fetch_onnx(registry.get_champion()))


def test_a_clone_continues_the_history_and_does_not_promote_the_rejected_candidate(original):
    models = (ToyDetector(min_fire_level=0.73), BETTER, WORSE)
    results = [run_pipeline(original, model) for model in models]
    assert [(outcome.decision[0], warnings) for outcome, warnings in results] == [
        (decision, []) for decision in "rpr"
    ]
    # The `validate` stage depends on data/, and a workspace's .gitignore is its user's.
    assert not run_git(original, "diff", "HEAD~3", "--name-only", "--", "data", ".gitignore")
    assert not run_git(original, "status", "--short", "champions")
    clone = clone_workspace(original)
    versioning.push_data(clone)  # models that it has not pulled are not missing data

    expected, actual = get_registry_status(original), get_registry_status(clone)
    assert actual["last_decision"] == expected["last_decision"]
    assert (actual["champion"]["version"], actual["last_decision"]["version"]) == (3, 4)
    assert get_champion_hash(clone) == get_champion_hash(original)
    with open_registry(original) as source, open_registry(clone) as registry:
        assert history.list_alias_changes(registry) == history.list_alias_changes(source)
        champion = registry.get_champion()
        assert registry.read_weights(champion, "student") == source.read_weights(
            source.get_champion(), "student"
        )
        assert registry.client.get_run(champion.run_id).data.metrics["ap50"] > 0.5
        assert registry.client.list_artifacts(
            champion.run_id, history.list_alias_changes(registry)[-1].evidence
        )

        shutil.copytree(original.outputs, clone.outputs, dirs_exist_ok=True)
        shutil.copy(original.metrics, clone.metrics)
        outcome = gate_candidate(registry, register_if_new(registry, "commit"))
        assert (outcome.decision, outcome.version) == ("unchanged", 4)
        assert "evaluated: rejected" in outcome.reasons[0]
        assert "against the champion's" in promote_version(registry, 4).reasons[0]
        assert roll_back_champion(registry).version == 1
        assert gate_candidate(registry, registry.get_version(3)).decision == "unchanged"


def test_a_manual_promotion_and_rollback_are_pushed_without_the_users_commits(original):
    change_params(original, {"gate": {"wait_for_approval": True}})
    assert run_pipeline(original, BEST)[0].decision == "waiting"
    clone = clone_workspace(original)
    (clone.root / "private.txt").write_text("not ready")
    commit_all(clone, "Not ready")

    promoted = run_firemlops_json("-C", clone.root, "promote", 2)
    assert (promoted["decision"], promoted["warnings"]) == ("promoted", [])
    git_sync.pull_commits(original)
    assert get_current_champion(original)["version"] == 2
    assert get_registry_status(original)["last_decision"]["decision"] == "promoted"
    assert not (original.root / "private.txt").exists()
    run_git(clone, "push", "origin", "HEAD")  # still a fast-forward

    with original.acquire_writer_lock():  # as in a nightly run; the remote branch is ahead
        assert run_firemlops_json("-C", original.root, "rollback")["warnings"] == []
    run_git(clone, "pull", "--ff-only")
    assert get_current_champion(clone)["version"] == 1
    assert summarize_history(clone) == [("night", None, 1), ("promote", 1, 2), ("rollback", 2, 1)]
    git_sync.commit_managed_files(original, "Retrain")
    git_sync.pull_commits(original)
    git_sync.push_commits(original)
    assert git_sync.get_remote_commit(original) == resolve_commit(original, "HEAD")


def test_a_champion_whose_files_cannot_be_pulled_fails_closed(original, tmp_path):
    publish_registry(original, "Record")
    clone = clone_workspace(original)
    (tmp_path / "store").rename(tmp_path / "unmounted")
    for operation in (get_current_champion, check_registry, lambda ws: run_pipeline(ws, WORSE)):
        with pytest.raises(UserError, match=r"files of version 1 .* Run `dvc push`"):
            operation(clone)
    assert summarize_history(clone) == [("night", None, 1)]

    (tmp_path / "unmounted").rename(tmp_path / "store")
    assert run_pipeline(clone, WORSE)[0].decision == "rejected"


def test_a_champion_is_not_published_before_its_files(original, tmp_path):
    publish_registry(original, "Record")
    published = git_sync.get_remote_commit(original)
    (tmp_path / "store").rename(tmp_path / "unmounted")
    (tmp_path / "store").touch()
    outcome, warnings = run_pipeline(original, BEST)
    assert outcome.decision == "promoted" and "were not published" in warnings[0]
    assert git_sync.get_remote_commit(original) == published


def test_records_are_not_published_while_their_files_are_missing(original, registry):
    published = git_sync.get_remote_commit(original)
    export_records(registry)
    (pointer,) = original.root.glob("champions/*/models/*.dvc")
    shutil.rmtree(pointer.with_suffix(""))
    shutil.rmtree(original.root / ".dvc" / "cache")
    with pytest.raises(UserError, match=pointer.name):
        publish_registry(original, "Record")
    assert git_sync.get_remote_commit(original) == published

    pointer.unlink()  # the next export creates a new bundle from MLflow's files
    publish_registry(original, "Record")
    assert get_champion_hash(clone_workspace(original)) == get_champion_hash(original)


def test_a_fetch_invalidates_the_cached_champion(original):
    publish_registry(original, "Record")
    clone = clone_workspace(original)
    # The first call creates the database, and so invalidates its own cache entry.
    assert [get_current_champion(clone)["version"] for _ in range(2)] == [1, 1]
    run_pipeline(original, BEST)
    assert get_current_champion(clone)["version"] == 1
    run_git(clone, "fetch")
    assert get_current_champion(clone)["version"] == 2


def test_a_clone_of_a_repository_without_records_promotes_only_by_override(original, registry):
    registry.client.set_model_version_tag(registry.name, "1", FORMAT_TAG, "2")
    original.metrics.write_text("{}")
    commit_all(original, f"Retrain and evaluate\n\n{NIGHT_TRAILER}")  # as format 2 did
    run_git(original, "push", "origin", "HEAD")
    with open_registry(clone := clone_workspace(original)) as cloned:
        outcome = gate_toy_model(cloned, WORSE)
        assert outcome.decision == "rejected" and "promote 1 --override" in outcome.reasons[0]

        # The original's next run publishes its version 1, which has another number here.
        assert run_gate_tasks(original, registry.get_latest_version())[0].decision == "unchanged"
        assert "against the champion's" in promote_version(cloned, 1).reasons[0]
    assert summarize_history(clone) == [("night", None, 2)]
    assert get_champion_hash(clone) == get_champion_hash(original)


def test_a_promotion_in_another_clone_during_the_comparison_repeats_it(original, monkeypatch):
    publish_registry(original, "Record")
    clone, evaluate = clone_workspace(original), promotion.evaluate_candidate

    def evaluate_during_other_run(*arguments, **options):
        monkeypatch.undo()
        evaluation = evaluate(*arguments, **options)
        assert run_pipeline(original, BEST)[0].decision == "promoted"
        return evaluation

    monkeypatch.setattr(promotion, "evaluate_candidate", evaluate_during_other_run)
    assert run_pipeline(clone, BETTER)[0].decision == "rejected"
    assert get_champion_hash(clone) == get_champion_hash(original)


def test_clones_that_changed_the_alias_offline_converge_on_the_rollback(original, tmp_path):
    run_pipeline(original, BETTER)
    clone = clone_workspace(original)
    (tmp_path / "origin.git").rename(tmp_path / "offline.git")
    with open_registry(clone) as registry:
        assert roll_back_champion(registry, "alarms at dusk").version == 1
    outcome, warnings = run_pipeline(original, BEST)
    assert outcome.decision == "promoted" and len(warnings) == 1
    (tmp_path / "offline.git").rename(tmp_path / "origin.git")

    for workspace in (original, clone, original):
        publish_registry(workspace, "Record")
    expected = [("night", None, 1), ("night", 1, 2), ("rollback", 2, 1)]
    assert summarize_history(original) == summarize_history(clone) == expected
    with open_registry(original) as registry:
        (superseded,) = list_superseded_changes(registry)
        assert asdict(superseded).items() >= {"previous": 2, "version": 3}.items()
        # It is evaluated again, against the champion that the rollback restored.
        assert gate_candidate(registry, registry.get_version(3)).decision == "promoted"
    assert summarize_history(original) == [*expected, ("night", 1, 3)]


def test_an_interrupted_import_is_repeated_and_adds_no_alias_change(original, monkeypatch):
    publish_registry(original, "Record")
    clone = clone_workspace(original)
    assert summarize_history(clone) == [("night", None, 1)]
    run_pipeline(original, BEST)
    run_git(clone, "fetch")

    def raise_error(*arguments):
        raise MlflowException("killed")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="killed"):
        patch.setattr("mlflow.MlflowClient.set_registered_model_alias", raise_error)
        summarize_history(clone)
    assert summarize_history(clone) == [("night", None, 1), ("night", 1, 2)]


def test_an_older_checkout_does_not_revert_the_champion(original):
    publish_registry(original, "Record")
    older_commit = resolve_commit(original, "HEAD")
    run_pipeline(original, BEST)
    run_git(original, "switch", "--force", "--detach", older_commit)
    assert get_current_champion(original)["version"] == 2


def test_a_record_of_a_later_format_stops_the_gate_but_not_a_camera(original):
    publish_registry(original, "Record")
    (original.root / "champions/fire-detector/moves/later.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match=r"later\.json has format 2"):
        check_registry(original)
    assert get_current_champion(original)["version"] == 1
