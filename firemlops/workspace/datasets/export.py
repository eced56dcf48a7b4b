"""Exports a workspace's catalog for other tools."""

from pathlib import Path

from firemlops.data.formats.writers import write_dataset
from firemlops.data.splits.assignment import assign_folds
from firemlops.errors import UserError
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import require_labelled_data


def export_dataset(
    workspace: Workspace, directory: Path, format: str, folds: int | None
) -> dict[str, int]:
    """Return the image count of each split and fold."""
    params, records = workspace.params, require_labelled_data(workspace)
    if (directory := directory.resolve()).is_relative_to(workspace.sources.parent.resolve()):
        raise UserError(f"{directory} is inside the workspace's data/. Export to another directory")
    # Test is in no fold, so that nothing selected by cross-validation has seen it.
    candidates = [record for record in records if record.split in ("train", "val")]
    fold_by_group = assign_folds(candidates, folds, params.evaluate.small_area) if folds else {}
    return write_dataset(records, workspace.root, directory, format, params.classes, fold_by_group)
