"""Validates the data, then writes each split's records for the later stages."""

from firemlops.data.catalog.records import LABELLED_SPLITS, write_rows
from firemlops.errors import UserError
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.validation import validate_workspace


def run(workspace: Workspace) -> str:
    records, report = validate_workspace(workspace)
    if not report.passed:
        raise UserError(str(report))
    for split in LABELLED_SPLITS:
        split_records = [record for record in records if record.split == split]
        if split != "test":
            # Training ignores groups, and must not rerun when a new pool frame merges two.
            split_records = [r.model_copy(update={"group": ""}) for r in split_records]
        write_rows(workspace.get_split_path(split), split_records)
    print(report)
    if report.get_failed_checks(blocking=False):
        return f"passed, with warnings in {report.page.relative_to(workspace.root)}"
    return "passed"
