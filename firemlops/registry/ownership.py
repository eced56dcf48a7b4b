"""Determines which registered model on a shared server belongs to a workspace and its clones."""

import re
from contextlib import suppress

from mlflow.exceptions import MlflowException

from firemlops.core.files import compute_file_sha256, read_json
from firemlops.errors import TransientError, UserError
from firemlops.registry.metadata import RegistryMetadata
from firemlops.registry.records import get_workspace_id
from firemlops.registry.versions import Version
from firemlops.workspace import Workspace
from firemlops.workspace.git import resolve_commit

WORKSPACE_TAG = "firemlops_workspace"


def ensure_registered_model(registry: RegistryMetadata) -> None:
    """Create the model, owned by this workspace, if it is absent. The caller holds the lock."""
    workspace_id = get_workspace_id(registry.workspace)
    if not (model := registry.get_registered_model()):
        registry.client.create_registered_model(registry.name, {WORKSPACE_TAG: workspace_id})
    elif not registry.is_embedded and model.tags.get(WORKSPACE_TAG, workspace_id) != workspace_id:
        raise TransientError(f"another workspace has just created the model {registry.name}")


def resolve_model_name(registry: RegistryMetadata) -> str:
    """Return `registry.name`, with the workspace ID as a suffix if another workspace owns it."""
    name, workspace_id = registry.name, get_workspace_id(registry.workspace)
    if registry.get_registered_model(suffixed_name := f"{name}-{workspace_id[:8]}"):
        return suffixed_name
    if not (model := registry.get_registered_model()):
        return name
    if owner := model.tags.get(WORKSPACE_TAG):
        return name if owner == workspace_id else suffixed_name
    # Earlier releases set no tag. The workspace that registered the first version is the owner.
    versions = registry.list_versions()
    if not versions or _was_trained_in(registry.workspace, versions[-1]):
        with suppress(MlflowException):  # a camera's account may be read-only
            registry.client.set_registered_model_tag(name, WORKSPACE_TAG, workspace_id)
        return name
    if any(_was_trained_in(registry.workspace, version) for version in versions):
        raise UserError(
            f"the registered model {name} has versions from this repository, but its first, "
            f"version {versions[-1].number}, is from another. Change registry.name in params.yaml, "
            f"or, if the model is this workspace's, set its tag {WORKSPACE_TAG} to {workspace_id}"
        )
    return suffixed_name


def _was_trained_in(workspace: Workspace, version: Version) -> bool:
    tags, train_file, metrics = version.tags, workspace.get_split_path("train"), workspace.metrics
    commit = tags.get("git_commit", "")
    return bool(
        (re.fullmatch("[0-9a-f]{40,}", commit) and resolve_commit(workspace, commit))
        or (train_file.exists() and compute_file_sha256(train_file) == tags.get("train_sha256"))
        or (metrics.exists() and read_json(metrics).get("onnx_sha256") == version.onnx_sha256)
    )
