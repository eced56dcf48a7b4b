"""Logs one training result as one MLflow run, and registers its ONNX file."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import mlflow
from mlflow.entities import Metric, Param
from mlflow.models import Model

from firemlops import __version__
from firemlops.core.files import compute_file_sha256, compute_json_digest, read_json
from firemlops.core.yaml_files import read_yaml
from firemlops.errors import UserError
from firemlops.models.lineage import Lineage
from firemlops.registry.artifacts import TRAINING_HASHES_FILE, Registry
from firemlops.registry.ownership import ensure_registered_model
from firemlops.registry.records import RecordStore
from firemlops.registry.versions import FORMAT_FILTER, FORMAT_TAG, HASH_TAG, TAG_FORMAT, Version
from firemlops.stages.artifacts import read_curve
from firemlops.training.settings import CHAMPION, ROLES
from firemlops.workspace import Workspace

_MAX_KEY_LENGTH = 250  # of an MLflow metric or parameter


def register_if_new(registry: Registry, git_commit: str) -> Version:
    workspace = registry.workspace
    metrics, sha256 = read_json(workspace.metrics), compute_file_sha256(workspace.onnx)
    if metrics["onnx_sha256"] != sha256:
        raise UserError(
            f"{workspace.onnx} is not the file that was evaluated: its SHA-256 is {sha256}, "
            f"and {workspace.metrics} describes {metrics['onnx_sha256']}"
        )
    return registry.find_version(sha256) or _register_version(registry, metrics, git_commit)


def _register_version(registry: Registry, metrics: Mapping[str, Any], git_commit: str) -> Version:
    # Imported lazily: a nightly run with no new model needs neither torch nor onnx.
    from firemlops.models import zoo
    from firemlops.registry import packaging

    workspace, client, sha256 = registry.workspace, registry.client, metrics["onnx_sha256"]
    lineage = zoo.load_network(workspace.get_weights_path("student")).lineage
    tags = {
        FORMAT_TAG: TAG_FORMAT,
        HASH_TAG: sha256,
        "firemlops_version": __version__,
        "git_commit": git_commit,
        "timed_on": metrics["timed_on"],
        **_build_provenance_tags(workspace, lineage),
    }
    with registry.lock_alias():
        ensure_registered_model(registry)
    _delete_unfinished_runs(registry, experiment_id := registry.ensure_experiment(), sha256)
    run_id = client.create_run(experiment_id, tags=tags).info.run_id
    client.set_terminated(run_id, "KILLED")  # in advance, since SIGKILL runs no handler
    settings = _flatten_mapping(workspace.params.to_document())
    client.log_batch(run_id, params=[Param(key, str(value)) for key, value in settings])
    files = [workspace.get_weights_path("student"), workspace.metrics, workspace.root / "dvc.lock"]
    files += [workspace.get_weights_path("teacher")] if workspace.params.teacher.model else []
    for path in (*files, workspace.get_curve_path("student").parent):
        client.log_artifact(run_id, str(path))
    if lineage.images:
        client.log_text(run_id, "\n".join(lineage.images) + "\n", TRAINING_HASHES_FILE)
    model_id = client.create_logged_model(experiment_id, "detector", run_id).model_id
    with _use_mlflow_uri(registry.uri):
        logged = Model.log(None, packaging, run_id=run_id, model_id=model_id, file=workspace.onnx)
        # After `Model.log`, which would copy each metric to the model in a separate request.
        client.log_batch(run_id, list(_build_metrics(workspace, metrics, model_id)))
        client.set_terminated(run_id, "FINISHED")
        with registry.lock_alias():
            number = _choose_number(workspace, sha256)
            registry.skip_numbers_below(number, logged.model_uri, model_id, run_id)
            created = mlflow.register_model(logged.model_uri, registry.name, tags=tags)
            registry.set_last_number(int(created.version))
    return registry.get_version(int(created.version))


def _choose_number(workspace: Workspace, onnx_sha256: str) -> int:
    """Return the number that another clone gave this model, or one that no clone has recorded."""
    numbers = {key: record.number for key, record in RecordStore(workspace).read_versions().items()}
    return numbers.get(onnx_sha256, max(numbers.values(), default=0) + 1)


def _delete_unfinished_runs(registry: Registry, experiment_id: str, onnx_sha256: str) -> None:
    """Delete the runs with no version: earlier attempts at this model, and those left RUNNING."""
    for condition in (f"tags.{HASH_TAG} = '{onnx_sha256}'", "attributes.status = 'RUNNING'"):
        for run in registry.client.search_runs([experiment_id], f"{FORMAT_FILTER} and {condition}"):
            if not registry.client.search_model_versions(f"run_id = '{run.info.run_id}'"):
                registry.delete_run(run.info.run_id)


def _build_metrics(workspace: Workspace, metrics: Mapping, model_id: str) -> Iterator[Metric]:
    milliseconds = round(1000 * time.time())
    for key, value in _flatten_mapping(metrics):
        if isinstance(value, int | float):
            yield Metric(key, value, milliseconds, 0, model_id=model_id)
    for role in ROLES:
        for row in read_curve(workspace.get_curve_path(role)):
            step = int(row.pop("epoch"))
            yield from (Metric(f"{role}.{k}", v, milliseconds, step) for k, v in row.items())


@contextmanager
def _use_mlflow_uri(uri: str) -> Iterator[None]:
    """Restore the variables that MLflow's setters change, or other workspaces would use `uri`."""
    saved = {name: os.environ.get(name) for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")}
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(None)  # type: ignore[arg-type]
        mlflow.set_registry_uri(None)  # type: ignore[arg-type]
        os.environ.pop("MLFLOW_REGISTRY_URI", None)
        os.environ.update({name: value for name, value in saved.items() if value})


def _build_provenance_tags(workspace: Workspace, lineage: Lineage) -> dict[str, str]:
    inputs = read_yaml(workspace.root / "dvc.lock")["stages"]["validate"]["deps"]
    start_version = str(workspace.read_start_metadata().get("version"))
    has_champion_teacher = workspace.get_champion_weights_path("teacher").exists()
    is_teacher_warm = workspace.params.teacher.start == CHAMPION and has_champion_teacher
    teacher_path = workspace.get_weights_path("teacher")
    split_paths = {split: workspace.get_split_path(split) for split in ("train", "val", "test")}
    return {
        "dvc_data_hash": " ".join(entry["md5"] for entry in inputs if entry["path"] == "data"),
        "teacher": lineage.teacher or "none",
        "teacher_sha256": compute_file_sha256(teacher_path) if lineage.teacher else "none",
        "parent": start_version if lineage.parent == CHAMPION else lineage.parent or "none",
        "teacher_parent": start_version if lineage.teacher and is_teacher_warm else "none",
        **{f"{split}_sha256": compute_file_sha256(path) for split, path in split_paths.items()},
    }


def _flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        # A class name can be any text, but MLflow allows few characters and reads `/` as a path.
        name = prefix + re.sub(r"[^\w.\- ]", lambda match: f"_u{ord(match[0]):04x}", str(key))
        if isinstance(value, Mapping):
            yield from _flatten_mapping(value, f"{name}.")
        elif len(name) > _MAX_KEY_LENGTH:
            yield f"{name[: _MAX_KEY_LENGTH - 9]}_{compute_json_digest(name)[:8]}", value
        else:
            yield name, value
