"""Applies the warm-start policy: queries the registry, and copies the weights to start/."""

from datetime import UTC, datetime

from firemlops.core.files import compute_file_sha256, read_json, write_atomically, write_json
from firemlops.data.catalog.records import Record
from firemlops.registry import history
from firemlops.registry.bundles import MissingFilesError
from firemlops.registry.store import Registry, Version, open_registry
from firemlops.stages import warm_start
from firemlops.training.settings import ROLES
from firemlops.workspace import Workspace


def is_start_current(workspace: Workspace) -> bool:
    """The `validate` stage must be up to date."""
    if not warm_start.list_warm_roles(params := workspace.params):
        return True
    metadata, now = warm_start.read_metadata(workspace), datetime.now(UTC)
    is_current = warm_start.is_start_current(params, metadata, _hash_splits(workspace), now)
    if not (is_current and metadata.version):
        return is_current
    onnx_sha256 = read_json(workspace.metrics)["onnx_sha256"] if workspace.metrics.exists() else ""
    with open_registry(workspace) as registry:
        changes, current = history.list_alias_changes(registry), registry.find_version(onnx_sha256)
    was_promoted = current and any(change.version == current.number for change in changes)
    parents = current.parents if current and was_promoted else ()
    reverted_versions = history.find_reverted_versions(changes)
    return not warm_start.is_start_reverted(metadata, reverted_versions, parents)


def update_start(workspace: Workspace, catalog: list[Record]) -> None:
    params, previous = workspace.params, warm_start.read_metadata(workspace)
    trainable = {record.sha256 for record in catalog if record.split in ("train", "pool")}
    with open_registry(workspace) as registry:
        champion = None
        if version := _restore_champion(registry):
            removed = set(registry.read_training_hashes(version) or ()) - trainable
            champion = warm_start.Champion(version.number, removed)
        splits, now = _hash_splits(workspace), datetime.now(UTC)
        start = warm_start.choose_start(params, previous, splits, now, champion)
        for role in ROLES:
            path = workspace.get_champion_weights_path(role)
            is_warm = start.version and role in warm_start.list_warm_roles(params)
            if version and is_warm and (weights := registry.read_weights(version, role)):
                write_atomically(path, weights)
            else:
                path.unlink(missing_ok=True)
    write_json(workspace.start_metadata_path, start.model_dump(mode="json"))


def _restore_champion(registry: Registry) -> Version | None:
    """None if its files are lost: `promote --override` then needs a model trained from scratch."""
    try:
        if champion := registry.get_champion():
            registry.restore_files(champion)
    except MissingFilesError:
        return None
    return champion


def _hash_splits(workspace: Workspace) -> dict[str, str]:
    return {name: compute_file_sha256(workspace.get_split_path(name)) for name in ("train", "val")}
