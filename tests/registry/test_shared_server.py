"""Several workspaces, and several clones of one, on a real MLflow server."""

import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
import toy
from helpers import SCRIPTS, build_bare_environment
from servers import find_free_port, run_server
from toy import ToyDetector, gate_toy_model, register_toy_model

from firemlops.errors import UserError
from firemlops.registry import embedded, history, lock
from firemlops.registry.health import check_registry
from firemlops.registry.ownership import WORKSPACE_TAG
from firemlops.registry.promotion import gate_candidate
from firemlops.registry.publishing import publish_registry
from firemlops.registry.records import get_workspace_id
from firemlops.registry.store import open_registry
from firemlops.workspace import Workspace
from firemlops.workspace.git import commit_all, resolve_commit, run_git
from firemlops.workspace.scaffold import change_params, create_workspace

pytestmark = [pytest.mark.server, pytest.mark.slow]


@pytest.fixture(scope="module")
def server_uri(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mlflow")
    port = find_free_port()
    database_uri = embedded.build_sqlite_uri(directory / "mlflow.db")
    options = [f"--port={port}", "--workers=1", "--backend-store-uri", database_uri]
    with run_server(
        [SCRIPTS / "mlflow", "server", *options],
        port,
        timeout_seconds=300,
        cwd=directory,
        env=build_bare_environment(DO_NOT_TRACK="1", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"),
        stderr=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    ):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def owner(registry, server_uri, monkeypatch):
    """A workspace that has moved from its embedded store to the server, with its champion."""
    workspace, name = registry.workspace, f"model-{uuid4().hex[:8]}"
    publish_registry(workspace, "Record")
    (workspace.root / "champions" / registry.name).rename(workspace.root / "champions" / name)
    change_params(workspace, {"registry": {"name": name}})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server_uri)
    assert check_registry(workspace) == "the champion, version 1, loads"
    return workspace


@pytest.fixture
def unrelated(owner, tmp_path):
    """An unrelated workspace with the same `registry.name`."""
    workspace = create_workspace(tmp_path / "unrelated", "cpu")
    shutil.copy(owner.root / "params.yaml", workspace.root)
    toy.write_toy_dataset(workspace)
    workspace.get_split_path("train").write_text("")
    return workspace


def copy_workspace(workspace, destination):
    ignored = shutil.ignore_patterns(".firemlops")
    return Workspace(shutil.copytree(workspace.root, destination, ignore=ignored))


def test_an_unrelated_workspace_gets_a_model_of_its_own_and_a_clone_does_not(
    owner, unrelated, tmp_path
):
    name = owner.params.registry.name
    assert check_registry(unrelated) is None
    with open_registry(unrelated) as registry:
        outcome = gate_toy_model(registry, ToyDetector(min_fire_level=0))
        assert (outcome.version, outcome.decision) == (1, "promoted")
        assert "against no champion" in outcome.reasons[0]
        assert registry.name != name and f"models:/{registry.name}@" in check_registry(unrelated)
        unrelated_hash = registry.get_champion().onnx_sha256

    commit_all(owner, "Rename the model")
    run_git(owner, "clone", "--depth=1", owner.root.as_uri(), str(tmp_path / "clone"))
    for workspace in (owner, Workspace(tmp_path / "clone")):
        with open_registry(workspace) as registry:
            assert registry.name == name and registry.get_champion().onnx_sha256 != unrelated_hash


def test_an_untagged_model_belongs_to_the_workspace_that_registered_first(owner, unrelated):
    with open_registry(owner) as registry:
        client, name = registry.client, registry.name
        client.delete_registered_model_tag(name, WORKSPACE_TAG)
        client.set_model_version_tag(name, "1", "git_commit", resolve_commit(owner, "HEAD"))
        assert check_registry(unrelated) is None
        register_toy_model(
            registry, ToyDetector(min_fire_level=0), git_commit=resolve_commit(unrelated, "HEAD")
        )
    with pytest.raises(UserError, match="its first, version 1, is from another"):
        check_registry(unrelated)

    owner.get_split_path("train").unlink()
    assert check_registry(owner) and check_registry(unrelated) is None
    assert client.get_registered_model(name).tags[WORKSPACE_TAG] == get_workspace_id(owner)


def test_a_machine_cannot_set_the_alias_between_the_check_and_the_write_of_another(
    owner, tmp_path, monkeypatch
):
    with open_registry(owner) as registry:
        better, best = (register_toy_model(registry, ToyDetector(level)) for level in (0.6, 0))
    other, set_champion = copy_workspace(owner, tmp_path / "other"), history.set_champion
    other_is_waiting, acquire = threading.Event(), lock.RegistryLock._acquire

    def run_gate_in(workspace, candidate):
        with open_registry(workspace) as registry:
            return gate_candidate(registry, candidate)

    def signal_and_acquire(self):
        other_is_waiting.set()
        return acquire(self)

    def start_other_and_set_champion(*arguments):
        monkeypatch.setattr(history, "set_champion", set_champion)
        monkeypatch.setattr(lock.RegistryLock, "_acquire", signal_and_acquire)
        futures.append(executor.submit(run_gate_in, other, better))
        assert other_is_waiting.wait(300)  # it has passed the gate against version 1
        time.sleep(1)
        return set_champion(*arguments)

    futures = []
    monkeypatch.setattr(history, "set_champion", start_other_and_set_champion)
    with ThreadPoolExecutor(1) as executor:
        assert run_gate_in(owner, best).decision == "promoted"
        assert futures[0].result().decision == "rejected"
    with open_registry(owner) as registry:
        assert [change.version for change in history.list_alias_changes(registry)] == [1, 3]
