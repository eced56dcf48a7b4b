"""These tests fail when MLflow changes a table or a private function that firemlops uses."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient

import firemlops
from firemlops.registry import embedded, mlflow_internals

# The modules of MLflow's API reference that firemlops imports.
PUBLIC_MODULES = {"artifacts", "entities", "exceptions", "models", "onnx", "pyfunc", "types"}


def test_no_other_module_imports_a_private_mlflow_module_or_executes_sql_in_the_registry():
    package = Path(firemlops.__file__).parent
    for file in set(package.rglob("*.py")) - {Path(mlflow_internals.__file__)}:
        source = file.read_text()
        assert set(re.findall(r"(?:from|import) mlflow\.(\w+)", source)) <= PUBLIC_MODULES, file
        assert file.parent.name != "registry" or ".execute(" not in source, file


def test_artifacts_are_uploaded_and_deleted_by_uri(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "model.onnx").write_text("content")
    target, tracking_uri = tmp_path / "a%20b?", embedded.build_sqlite_uri(tmp_path / "unused.db")
    mlflow_internals.upload_artifacts(source, target.as_uri(), tracking_uri)
    assert (target / "model.onnx").read_text() == "content"
    mlflow_internals.delete_artifacts(target.as_uri(), tracking_uri)
    assert not (target / "model.onnx").exists()


@pytest.mark.slow
def test_a_new_database_has_the_expected_revision_and_the_default_experiment(tmp_path):
    database, artifact_root = tmp_path / "mlflow.db", (tmp_path / "artifacts").as_uri()
    assert mlflow_internals.read_schema_revision(database) is None
    mlflow_internals.upgrade_schema(database)
    assert (
        mlflow_internals.read_schema_revision(database) == mlflow_internals._get_expected_revision()
    )
    mlflow_internals.ensure_default_experiment(database, artifact_root)
    client = MlflowClient(embedded.build_sqlite_uri(database))  # it verifies the revision
    assert client.get_experiment("0").artifact_location.startswith(artifact_root)


@pytest.mark.slow
def test_relocation_leaves_the_old_artifact_root_in_no_table(registry):
    database = embedded.get_database_path(registry.workspace)
    old_root, new_root = embedded.get_artifact_root(registry.workspace), "file:///new-root"
    mlflow_internals.relocate_artifacts(database, old_root, new_root)
    with closing(sqlite3.connect(database)) as connection:
        statements = list(connection.iterdump())
    assert [statement for statement in statements if old_root in statement] == []
    tables = {statement.split('"')[1] for statement in statements if new_root in statement}
    assert tables == mlflow_internals._ARTIFACT_COLUMNS.keys()
    assert registry.get_model_uri(registry.get_champion()).startswith(new_root)
