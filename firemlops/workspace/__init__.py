"""A git and DVC repository that firemlops manages: its paths, settings and versioned files."""

from firemlops.workspace.paths import Workspace

__all__ = ["Workspace"]
