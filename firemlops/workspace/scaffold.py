"""Creates a workspace from the templates and a preset."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from firemlops.core.yaml_files import read_yaml
from firemlops.errors import UserError
from firemlops.workspace import Workspace, versioning
from firemlops.workspace.git import commit_all
from firemlops.workspace.settings import Params
from firemlops.workspace.templates import TEMPLATE_DIRECTORY, TEMPLATE_FILES, write_template_lock

_PRESETS = Path(__file__).with_name("presets.yaml")


def create_workspace(directory: Path, preset: str) -> Workspace:
    entries = directory.iterdir() if directory.is_dir() else ()
    if directory.is_file() or any(path.name != ".git" for path in entries):
        raise UserError(f"{directory} is not an empty directory. Give `init` a new or empty one")
    workspace = Workspace(directory.resolve())
    for name in TEMPLATE_FILES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(TEMPLATE_DIRECTORY / name, directory / name)
    write_template_lock(directory)
    change_params(workspace, read_yaml(_PRESETS)[preset])
    versioning.init_repository(workspace)
    commit_all(workspace, f"Start a firemlops workspace with the {preset} preset")
    return workspace


def load_preset_params(preset: str) -> Params:
    document = read_yaml(TEMPLATE_DIRECTORY / "params.yaml")
    _merge_values(document, read_yaml(_PRESETS)[preset])
    return Params.model_validate(document)


def change_params(workspace: Workspace, changes: Mapping[str, Any]) -> None:
    """Set values in params.yaml, keeping its comments."""
    yaml, path = YAML(), workspace.params_file
    yaml.width = 1000  # wrapping would separate a long list from its comment
    document = yaml.load(path)
    _merge_values(document, changes)
    yaml.dump(document, path)
    workspace.reload_params()


def _merge_values(document: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, Mapping):
            document[key] = document.get(key) or {}
            _merge_values(document[key], value)
        elif isinstance(value, list) and key in document:
            document[key][:] = value  # ruamel writes a new empty list with a comment as bad YAML
        else:
            document[key] = value
