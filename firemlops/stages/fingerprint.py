"""Writes outputs/code/STAGE.json, the file through which DVC tracks a stage's other inputs.

dvc.yaml cannot list a setting that params.yaml omits, a file that params.yaml names, or installed
code. A fingerprint holds the stage's resolved settings and the digests of those files and code.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from firemlops.core.files import compute_file_sha256, read_json, write_atomically
from firemlops.data.catalog.records import MANIFEST
from firemlops.errors import UserError
from firemlops.stages import warm_start
from firemlops.stages.code_digest import compute_code_digest
from firemlops.training.settings import ROLES, Role
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.pointers import list_source_directories

# Each stage's settings, as `include` of pydantic's model_dump. Other settings are defaults to it.
STAGE_SETTINGS: dict[str, dict[str, Any]] = {
    "validate": {"classes": True, "checks": True, "gate": True, "evaluate": {"small_area"}},
    "teacher": {"classes": True, "train": True, "teacher": True},
    "student": {"classes": True, "train": True, "student": True},
    "export": {"export": True},
    "evaluate": {"evaluate": True},
}


def write_fingerprints(workspace: Workspace) -> None:
    params, metadata = workspace.params, warm_start.read_metadata(workspace)
    available_roles = [role for role in ROLES if workspace.find_start_weights(params, role)]
    resolved = workspace.with_params(warm_start.resolve_starts(params, metadata, available_roles))
    for stage in STAGE_SETTINGS:
        path = workspace.get_fingerprint_path(stage)
        content = json.dumps(_create_fingerprint(resolved, stage), indent=2, sort_keys=True)
        write_atomically(path, content + "\n")
        shutil.rmtree(path.with_suffix(""), ignore_errors=True)  # an earlier release's symlinks


def require_current_fingerprint(workspace: Workspace, stage: str) -> None:
    """DVC hashes dependencies after a stage ends, and would record an edit that it never read."""
    path = workspace.get_fingerprint_path(stage)
    recorded, current = read_json(path), _create_fingerprint(workspace, stage)
    if changed := [key for key in recorded | current if recorded.get(key) != current.get(key)]:
        raise UserError(f"{changed[0]} changed after {path} was written. Run the pipeline again")


def _create_fingerprint(workspace: Workspace, stage: str) -> dict[str, Any]:
    params, files = workspace.params, list[Path]()
    if stage == "validate" or (stage == "student" and params.student.pseudo_labels):
        files += (directory / MANIFEST for directory in list_source_directories(workspace))
    if stage == "validate":
        files += workspace.verdicts.glob("*.jsonl")
    inputs = {file.relative_to(workspace.root).as_posix(): file for file in files if file.exists()}
    if stage in ROLES:
        inputs |= _find_named_weights(workspace, stage)
    return {
        "settings": params.model_dump(
            mode="json", include=STAGE_SETTINGS[stage] | {"format": True}
        ),
        "code": compute_code_digest(stage),
        **{key: compute_file_sha256(file) for key, file in inputs.items()},
    }


def _find_named_weights(workspace: Workspace, role: Role) -> dict[str, Path]:
    """Map each key of the role's section that names a weights file to that file."""
    model, files = workspace.params.get_model_settings(role).model, {}
    if model and model.endswith(".pt"):
        files[f"{role}.model"] = workspace.root / model
    if model and (start := workspace.find_start_weights(workspace.params, role)):
        files[f"{role}.start"] = start
    for key, file in files.items():
        if not file.is_file():
            raise UserError(f"{file}: no such file. It is {key} in params.yaml")
    return files
