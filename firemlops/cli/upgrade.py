"""The `upgrade` command."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from firemlops.cli.options import Json, invocation
from firemlops.cli.output import print_result

if TYPE_CHECKING:
    from firemlops.services.upgrade import UpgradeResult


def upgrade(as_json: Json = False) -> None:
    """Bring the workspace's files and Prefect deployments to this release, and show the diff."""
    workspace = invocation.find_workspace()
    from firemlops.services.upgrade import upgrade_workspace

    result = upgrade_workspace(workspace)
    print_result(asdict(result), *_format_result(result))


def _format_result(result: UpgradeResult) -> Iterator[str]:
    yield from (f"{change.diff}\n" for change in result.changes if change.diff)
    for change in result.changes:
        for edit in change.dropped_edits:
            yield f"Not kept: your edit of {change.name} at line {edit.line} ({edit.reason}):"
            yield from (f"  -{line}" for line in edit.removed)
            yield from (f"  +{line}" for line in edit.added)
        if change.dropped_edits:
            yield f"Your copy of {change.name} is {change.backup}\n"
    names = ", ".join(change.name for change in result.changes)
    yield f"Upgraded {names}." if names else "The workspace is up to date."
    if result.commit:
        yield f"Committed as {result.commit[:7]}. Nothing was pushed."
    yield from (f"Warning: {warning}" for warning in result.warnings)
