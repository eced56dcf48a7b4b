"""Flows and deployments of earlier releases import this module; it names the fix."""

from firemlops.errors import UserError

raise UserError(
    "this flow imports firemlops.ops, which is from an earlier release of firemlops. "
    "Run `firemlops upgrade` in the workspace"
)
