"""Brings the pipeline's outputs up to date, unless too few labels are new."""

from datetime import UTC, datetime

from firemlops.data.catalog.records import LABELLED_SPLITS, Record
from firemlops.orchestration.fleet import train_on_pool
from firemlops.orchestration.warm_start import is_start_current, update_start
from firemlops.stages import warm_start
from firemlops.stages.artifacts import read_split
from firemlops.stages.reproduction import list_outdated_stages, reproduce_stages
from firemlops.stages.teacher_check import list_teacher_warnings
from firemlops.workspace import Workspace, versioning
from firemlops.workspace.datasets.catalog import require_labelled_data


def retrain_models(workspace: Workspace, start_timestamp: float) -> list[str]:
    """Return warnings. `night.deadline_hours` counts from `start_timestamp`."""
    outdated = list_outdated_stages(workspace)
    if not outdated and workspace.metrics.exists() and is_start_current(workspace):
        return list_teacher_warnings(workspace)
    settings, catalog = workspace.params.night, require_labelled_data(workspace)
    if count := _count_deferred_labels(workspace, catalog, outdated):
        return [
            f"{count} new labels wait for the {settings.min_new_labels} of night.min_new_labels"
        ]
    deadline = settings.deadline_hours and start_timestamp + 3600 * settings.deadline_hours
    if warm_start.list_warm_roles(workspace.params):
        reproduce_stages(workspace, "validate")  # the policy compares its outputs
        if not is_start_current(workspace):
            update_start(workspace, catalog)
        versioning.track_directory(workspace, workspace.start_directory)
    if settings.gpu_pool:
        train_on_pool(workspace, deadline)
        deadline = None  # the remaining stages are short
    reproduce_stages(workspace, deadline=deadline)
    return list_teacher_warnings(workspace)


def _count_deferred_labels(workspace: Workspace, catalog: list[Record], outdated: list[str]) -> int:
    """Count the new, changed and removed images, or return 0 if training must not be deferred."""
    params, metadata = workspace.params, warm_start.read_metadata(workspace)
    if (
        params.night.min_new_labels == 1
        or warm_start.is_scratch_due(params, metadata, datetime.now(UTC))
        or {"teacher", "student", "export", "evaluate"}.intersection(outdated)
    ):
        return 0
    trained = [record for split in LABELLED_SPLITS for record in read_split(workspace, split)]
    previous, current = (
        {(r.split, r.sha256, r.boxes, r.only, r.hard) for r in records}
        for records in (trained, catalog)
    )
    changed = {row[:2] for row in previous ^ current if row[0] in LABELLED_SPLITS}
    # A changed test set must be validated before the gate uses it.
    has_test_changed = any(split == "test" for split, _ in changed)
    return 0 if has_test_changed or len(changed) >= params.night.min_new_labels else len(changed)
