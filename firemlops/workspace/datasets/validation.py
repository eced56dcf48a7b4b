"""Validates a workspace's data, for the `validate` command and the `validate` stage."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from firemlops.core.environment import raise_gc_threshold
from firemlops.data.catalog.records import Record
from firemlops.evaluation.support import SUPPORT_KIND_BY_METRIC, count_support
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import read_imported_records, require_labelled_data
from firemlops.workspace.settings import Params

if TYPE_CHECKING:
    from firemlops.data.validation.suite import ValidationReport


def validate_workspace(workspace: Workspace) -> tuple[list[Record], ValidationReport]:
    raise_gc_threshold()
    imported = read_imported_records(workspace)
    records = require_labelled_data(workspace, imported)
    return records, validate_records(workspace, records, imported)


def validate_records(
    workspace: Workspace, records: Sequence[Record], imported: Sequence[Record]
) -> ValidationReport:
    # Great Expectations takes seconds to import, so an empty workspace fails before that.
    from firemlops.data.validation.suite import run_checks

    return run_checks(
        records,
        imported,
        root=workspace.root,
        classes=workspace.params.classes,
        settings=workspace.params.checks,
        gate_support=count_gate_support(records, workspace.params),
        min_gate_support=workspace.params.gate.min_cases,
        page=workspace.data_docs,
    )


def count_gate_support(records: Sequence[Record], params: Params) -> dict[str, int]:
    """Count test's support for the gated metrics, keyed as "negatives for gate.guarded"."""
    test = [record for record in records if record.split == "test"]
    counts = count_support(test, params.classes, params.evaluate.small_area)
    metric_by_kind = {SUPPORT_KIND_BY_METRIC.get(name, ""): name for name in params.gate.metrics}
    return {
        f"{kind.replace('_', ' ')} for {', '.join(params.gate.list_keys(metric))}": counts[kind]
        for kind, metric in metric_by_kind.items()
        if kind
    }
