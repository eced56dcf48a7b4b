"""Commands that change the champion or list its history."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from firemlops.cli.options import Json, invocation
from firemlops.cli.output import format_outcome_lines, log_message, print_result
from firemlops.errors import UserError

if TYPE_CHECKING:
    from firemlops.registry.history import AliasChange
    from firemlops.workspace import Workspace


def promote(
    version: Annotated[int, typer.Argument(min=1, max=2**31 - 1, help="A version number.")],
    override: Annotated[
        str | None,
        typer.Option(metavar="REASON", help="Promote it even if the gate rejects it."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare a version with the champion now, and promote it if it passes the gate."""
    workspace = invocation.find_workspace()
    from firemlops.registry import promotion
    from firemlops.registry.store import open_registry

    with open_registry(workspace) as registry:
        outcome = promotion.promote_version(registry, version, override)
    warnings = _publish_records(workspace, f"Record the gate decision on version {version}")
    print_result(asdict(outcome) | {"warnings": warnings}, *format_outcome_lines(outcome))
    raise typer.Exit(outcome.decision == "rejected")


def rollback(
    reason: Annotated[str | None, typer.Option(help="The reason to record in the history.")] = None,
    as_json: Json = False,
) -> None:
    """Restore the previous champion without running the gate."""
    workspace = invocation.find_workspace()
    from firemlops.registry import promotion
    from firemlops.registry.store import open_registry

    with open_registry(workspace) as registry:
        change = promotion.roll_back_champion(registry, reason)
    warnings = _publish_records(workspace, f"Roll back to version {change.version}")
    message = f"Version {change.version} is the champion again, and replaces {change.previous}."
    print_result(asdict(change) | {"warnings": warnings}, message)


def history(as_json: Json = False) -> None:
    """List every change of the champion, oldest first."""
    workspace = invocation.find_workspace()
    from firemlops.registry.history import list_alias_changes
    from firemlops.registry.replication import list_superseded_changes
    from firemlops.registry.store import open_registry

    with open_registry(workspace) as registry:
        changes, superseded = list_alias_changes(registry), list_superseded_changes(registry)
    lines = list(map(_describe_change, changes)) or ["There has been no champion yet."]
    if superseded:
        lines += ["Superseded by changes in other clones:", *map(_describe_change, superseded)]
    document = {"moves": list(map(asdict, changes)), "superseded": list(map(asdict, superseded))}
    print_result(document, *lines)


def _publish_records(workspace: Workspace, subject: str) -> list[str]:
    """Return a failure as a warning, since the change has already taken effect in MLflow."""
    from firemlops.registry.publishing import publish_registry

    try:
        publish_registry(workspace, subject)
    except UserError as error:
        warning = f"the champion and its history were not published; `nightly` will retry: {error}"
        log_message(f"Warning: {warning}")
        return [warning]
    return []


def _describe_change(change: AliasChange) -> str:
    user = f" by {change.user}" if change.user else ""
    reason = f": {change.reason}" if change.reason else ""
    versions = f"{change.previous or 'none'} -> {change.version or 'none'}"
    return f"{change.time or 'time unknown':25}  {versions:10}  {change.action}{user}{reason}"
