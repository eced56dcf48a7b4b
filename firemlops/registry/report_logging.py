"""Writes the report of a gate decision, and logs it beside comparison.json."""

from pathlib import Path
from typing import Any

from firemlops.core.files import write_atomically
from firemlops.curation.error_comparison import count_fixed_errors
from firemlops.evaluation.matching import detect_and_match
from firemlops.inference.detector import Detector
from firemlops.registry.gate_evaluation import GateEvaluation
from firemlops.registry.history import list_alias_changes
from firemlops.registry.store import Registry
from firemlops.registry.versions import FORMAT_FILTER, GateDecision, Version
from firemlops.reporting.page import ReportContext, render_report
from firemlops.workspace.datasets.snapshot import load_snapshot

_TREND_LENGTH = 60  # versions
_PROVENANCE_TAGS = ("teacher", "parent", "git_commit", "dvc_data_hash", "onnx_sha256")


def publish_report(registry: Registry, evaluation: GateEvaluation, decision: GateDecision) -> Path:
    workspace, candidate, client = registry.workspace, evaluation.candidate, registry.client
    experiment_id = registry.ensure_experiment()
    runs = client.search_runs([experiment_id], FORMAT_FILTER, max_results=_TREND_LENGTH)
    metrics = {run.info.run_id: run.data.metrics for run in runs}
    versions = registry.list_versions(_TREND_LENGTH)
    context = ReportContext(
        name=registry.name,
        version=candidate.number,
        champion_version=decision.champion_before,
        decision=decision.decision,
        reasons=decision.reasons,
        time=decision.time,
        failed_metrics={violation.metric for violation in evaluation.violations},
        provenance={key: value for key in _PROVENANCE_TAGS if (value := candidate.tags.get(key))},
        metrics_by_version={v.number: metrics[v.run_id] for v in versions if v.run_id in metrics},
        promoted_versions={change.version for change in list_alias_changes(registry)},
        **_count_fixed_errors(registry, candidate),
    )
    page = render_report(context, evaluation.comparison, workspace.params.gate, workspace.root)
    write_atomically(file := workspace.get_report_path(candidate.number), page)
    client.log_text(candidate.run_id, page, f"{decision.artifact_path}/report.html")
    return file


def _count_fixed_errors(registry: Registry, candidate: Version) -> dict[str, Any]:
    """Run `candidate` on the reviewed errors of the latest earlier version that has any."""
    snapshot = load_snapshot(registry.workspace)
    errors = [verdict for verdict in snapshot.verdicts.values() if verdict.is_model_error]
    if not (numbers := {v.model_version for v in errors if v.model_version < candidate.number}):
        return {}
    number = max(numbers)
    verdicts = {verdict.sha256: verdict for verdict in errors if verdict.model_version == number}
    records = [record for record in snapshot.catalog.values() if record.sha256 in verdicts]
    detector = Detector(registry.get_onnx_path(candidate))
    results = detect_and_match(detector, records, registry.workspace.root)
    reviewed = [(verdicts[result.record.sha256], result) for result in results]
    return {"reviewed_version": number, "fixed": count_fixed_errors(reviewed, detector.thresholds)}
