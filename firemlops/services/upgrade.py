"""Upgrades a workspace's files and its Prefect deployments. Every step can be repeated."""

import os
from dataclasses import dataclass
from pathlib import Path

import httpx

from firemlops.errors import UserError
from firemlops.orchestration.flow_runner import connect_prefect
from firemlops.orchestration.prefect_settings import (
    configure_prefect,
    has_prefect_database,
    read_server_addresses,
)
from firemlops.workspace import Workspace
from firemlops.workspace.templates import REMOVED_IMPORT
from firemlops.workspace.upgrade.files import Change, format_diff
from firemlops.workspace.upgrade.repository import require_upgradable, upgrade_repository
from firemlops.workspace.versioning import link_scripts


@dataclass(frozen=True)
class UpgradeResult:
    changes: list[Change]
    commit: str | None
    warnings: list[str]


def upgrade_workspace(workspace: Workspace) -> UpgradeResult:
    with workspace.acquire_writer_lock():
        require_upgradable(workspace)
        # First, since checking a merged flow imports Prefect, which reads its settings only once.
        deployment_changes = _upgrade_deployments(workspace)
        file_changes, commit = upgrade_repository(workspace)
        link_scripts(workspace)  # or plain `dvc repro` would run the previous installation
        # Earlier releases linked their modules here, and `dvc status` fails on a dangling link.
        for path in filter(Path.is_symlink, list(workspace.outputs.glob("code/*/*"))):
            path.unlink()
    changes = file_changes + deployment_changes
    warnings = [
        f"{path} imports firemlops.ops, which no longer exists. Update it as flows/nightly.py"
        for path in sorted(workspace.root.glob("flows/**/*.py"))
        if REMOVED_IMPORT.search(path.read_text(errors="replace"))
    ]
    if changes and read_server_addresses(workspace):
        warnings.append("`firemlops up` is running. Restart it, so that it runs this release")
    return UpgradeResult(changes, commit, warnings)


def _upgrade_deployments(workspace: Workspace) -> list[Change]:
    registry_name = workspace.params.registry.name
    is_shared_server = bool(os.environ.get("PREFECT_API_URL"))
    if not (is_shared_server or has_prefect_database(workspace)):
        configure_prefect(workspace)
        return []
    connect_prefect(workspace)
    from prefect import get_client

    from firemlops.orchestration.deployments import upgrade_deployments

    name_filter = registry_name if is_shared_server else None
    try:
        with get_client(sync_client=True) as client:
            return [
                Change("deployment", name, format_diff(f"deployment/{name}", [before], [after]))
                for name, before, after in upgrade_deployments(client, workspace, name_filter)
            ]
    except httpx.HTTPError as error:
        raise UserError(f"Prefect's deployments were not upgraded: {error}") from None
