"""The embedded MLflow store: unusual paths, schema upgrades and deleted runs."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from mlflow.cli import gc
from mlflow.store.db.utils import _get_alembic_config
from toy import ToyDetector, gate_toy_model, register_toy_model

from firemlops.errors import UserError
from firemlops.registry import embedded, history
from firemlops.registry.health import check_registry
from firemlops.registry.promotion import promote_version
from firemlops.registry.pruning import prune_versions
from firemlops.registry.publishing import publish_registry
from firemlops.registry.status_cache import get_current_champion
from firemlops.registry.store import open_registry
from firemlops.workspace import Workspace
from firemlops.workspace.scaffold import change_params

pytestmark = pytest.mark.slow


def copy_workspace(workspace, destination):
    return Workspace(shutil.copytree(workspace.root, destination, symlinks=True))


def execute_sql(workspace, statement):
    with closing(sqlite3.connect(embedded.get_database_path(workspace))) as connection, connection:
        return connection.execute(statement).fetchall()


def test_the_store_is_inside_a_workspace_with_special_characters_in_its_path(registry, tmp_path):
    names = ["Fire%20Project", "what?a", "what?b", 'it\'s "100%" #1;@ ควัน %41?']
    for name in names:
        workspace = copy_workspace(registry.workspace, tmp_path / "all" / name)
        assert check_registry(workspace) == "the champion, version 1, loads"
    with open_registry(workspace) as opened:
        assert gate_toy_model(opened, ToyDetector(min_fire_level=0)).decision == "promoted"
    publish_registry(workspace, "Record")
    assert list(workspace.root.glob("champions/*/models/*/model/model.onnx"))
    assert sorted(path.name for path in (tmp_path / "all").iterdir()) == sorted(names)


def test_a_store_is_created_from_a_working_directory_with_quotes(workspace, monkeypatch):
    workspace = Workspace(workspace.root.rename(workspace.root.with_name('it\'s :a "b"')))
    monkeypatch.chdir(workspace.root)
    with open_registry(workspace) as registry:
        location = registry.client.get_experiment("0").artifact_location
    assert location.startswith(embedded.get_artifact_root(workspace))


def test_a_database_that_was_created_outside_the_workspace_is_recovered(registry, tmp_path):
    workspace = copy_workspace(registry.workspace, tmp_path / "Fire%20Project")
    misplaced = embedded.get_database_path(Workspace(tmp_path / "Fire Project"))
    misplaced.parent.mkdir(parents=True)
    embedded.get_database_path(workspace).rename(misplaced)
    assert get_current_champion(workspace)["version"] == 1
    assert embedded.get_database_path(workspace).exists() and misplaced.exists()


def test_workspaces_that_shared_a_database_each_recover_their_own_versions(registry, tmp_path):
    assert gate_toy_model(registry, ToyDetector(min_fire_level=0)).decision == "promoted"
    shutil.copy(embedded.get_database_path(registry.workspace), tmp_path / "what")
    for name, own, foreign in (("what?a", 1, 2), ("what?b", 2, 1)):
        workspace = copy_workspace(registry.workspace, tmp_path / name)
        embedded.get_database_path(workspace).unlink()
        shutil.rmtree(
            embedded.get_artifact_directory(workspace) / registry.get_version(foreign).run_id
        )
        assert check_registry(workspace) == f"the champion, version {own}, loads"
        with open_registry(workspace) as recovered:
            assert [version.number for version in recovered.list_versions()] == [own]
            (change,) = history.list_alias_changes(recovered)
            assert (change.action, change.previous, change.version) == ("night", None, own)


def test_an_unrelated_file_at_the_misplaced_path_is_ignored(workspace, tmp_path):
    workspace = Workspace(workspace.root.rename(tmp_path / "what?a"))
    embedded.get_artifact_directory(workspace).mkdir(parents=True)
    (tmp_path / "what").write_text("not a database")
    assert check_registry(workspace) is None
    assert (tmp_path / "what").read_text() == "not a database"


def test_a_tracking_uri_that_names_the_embedded_store_survives_a_workspace_move(
    registry, monkeypatch
):
    moved = Workspace(registry.workspace.root.rename(registry.workspace.root.with_name("moved")))
    monkeypatch.chdir(moved.root)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///.firemlops/mlflow/mlflow.db")
    assert check_registry(moved) == "the champion, version 1, loads"


def test_a_store_of_an_earlier_schema_is_backed_up_and_migrated(registry, tmp_path):
    workspace = copy_workspace(registry.workspace, tmp_path / "old")
    query = "SELECT version_num FROM alembic_version"
    latest = execute_sql(workspace, query)
    command.downgrade(_get_alembic_config(embedded.get_tracking_uri(workspace)), "-1")
    ((old_revision,),) = execute_sql(workspace, query)

    with open_registry(workspace) as upgraded:
        candidate = register_toy_model(upgraded, ToyDetector(min_fire_level=0))
        assert candidate.number == upgraded.get_champion().number + 1
    assert execute_sql(workspace, query) == latest != [(old_revision,)]
    assert embedded.get_database_path(workspace).with_name(f"backup-{old_revision}.db").exists()


def test_a_store_of_a_later_schema_is_rejected_and_unchanged(registry):
    workspace = registry.workspace
    execute_sql(workspace, "UPDATE alembic_version SET version_num = 'ffffffffffff'")
    content = embedded.get_database_path(workspace).read_bytes()
    with pytest.raises(UserError, match=r"revision ffffffffffff.*a later MLflow") as error:
        check_registry(workspace)
    assert error.type is UserError and embedded.get_database_path(workspace).read_bytes() == content


@pytest.mark.parametrize("deleted", ["run", "experiment"])
def test_a_version_whose_run_was_deleted_can_be_promoted(deleted, registry):
    candidate = register_toy_model(registry, ToyDetector(min_fire_level=0))
    if deleted == "run":
        for version in registry.list_versions():
            registry.client.delete_run(version.run_id)
    else:
        registry.client.delete_experiment(registry.ensure_experiment())
    assert "run was deleted" in check_registry(registry.workspace)
    assert promote_version(registry, candidate.number).decision == "promoted"
    assert check_registry(registry.workspace) == "the champion, version 2, loads"


def test_a_run_that_gc_removed_is_rebuilt_from_dvc_or_does_not_block(registry, monkeypatch):
    workspace = registry.workspace
    training_hashes = registry.read_training_hashes(registry.get_champion())
    publish_registry(workspace, "Record")
    for level in (0.6, 0):
        register_toy_model(registry, ToyDetector(level))
    for version in registry.list_versions():
        registry.client.delete_run(version.run_id)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", registry.uri)
    gc.main(["--backend-store-uri", registry.uri], standalone_mode=False)
    assert not registry.get_run(version.run_id)

    assert "no list of the images" in promote_version(registry, 3).reasons[0]
    assert registry.read_training_hashes(registry.get_champion()) == training_hashes
    assert promote_version(registry, 3, "its run was deleted").decision == "promoted"
    change_params(workspace, {"registry": {"keep_versions": 1}})
    prune_versions(registry, registry.get_latest_version())
    assert [version.number for version in registry.list_versions()] == [3, 1]
