"""Changes the champion: through the nightly gate, by a manual promotion, or by a rollback."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from firemlops.core.files import compute_json_digest, read_json
from firemlops.data.catalog.records import Record
from firemlops.errors import UserError
from firemlops.evaluation.formatting import format_metric_value
from firemlops.inference.detector import Detector
from firemlops.registry import history
from firemlops.registry.gate_evaluation import GateEvaluation, evaluate_candidate
from firemlops.registry.history import Action, list_alias_changes
from firemlops.registry.replication import import_records
from firemlops.registry.report_logging import publish_report
from firemlops.registry.store import Registry
from firemlops.registry.versions import GateDecision, Version
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.git import fetch_remote

COMPARISON_FORMAT = 1


@dataclass(frozen=True)
class GateOutcome:
    decision: str  # promoted, rejected, waiting or unchanged
    version: int
    reasons: list[str]
    report: str | None = None


def gate_candidate(registry: Registry, candidate: Version) -> GateOutcome:
    """Run the nightly gate, unless the test set, the metrics and the rules are unchanged."""
    _import_remote_records(registry)
    number, previous = candidate.number, registry.get_version(candidate.number).gate_decision
    if skip_reason := _find_skip_reason(registry, number, "night"):
        return GateOutcome("unchanged", number, [skip_reason])
    catalog = load_catalog(registry.workspace)
    digest = _compute_input_digest(registry.workspace, catalog)
    if previous and previous.input_digest == digest and not is_superseded(registry, number):
        summary = f"no input has changed since version {number} was evaluated: {previous.decision}"
        return GateOutcome("unchanged", number, [summary, *previous.reasons])
    return _run_gate(registry, candidate, catalog, "night", None)


def is_superseded(registry: Registry, number: int) -> bool:
    """Whether the promotion of version `number` lost to a concurrent change in another clone."""
    decision = registry.get_version(number).gate_decision
    was_promoted = decision is not None and decision.decision == "promoted"
    return was_promoted and all(change.version != number for change in list_alias_changes(registry))


def promote_version(registry: Registry, number: int, override: str | None = None) -> GateOutcome:
    """Run the gate again. `override` is the reason for promoting despite any violation."""
    _validate_reason(override, "--override")
    _import_remote_records(registry)
    candidate = registry.get_version(number)
    if skip_reason := _find_skip_reason(registry, number, "promote"):
        return GateOutcome("unchanged", number, [skip_reason])
    return _run_gate(registry, candidate, load_catalog(registry.workspace), "promote", override)


def roll_back_champion(registry: Registry, reason: str | None = None) -> history.AliasChange:
    """Restore the previous champion without the gate, which would reject its lower scores."""
    _validate_reason(reason, "--reason")
    _import_remote_records(registry)
    with registry.lock_alias():
        import_records(registry)
        if (target := history.find_rollback_target(list_alias_changes(registry))) is None:
            raise UserError("there is no earlier champion to roll back to. See `firemlops history`")
        Detector(registry.fetch_onnx(registry.get_version(target)))
        return history.set_champion(registry, "rollback", target, reason, None)


def _import_remote_records(registry: Registry) -> None:
    with suppress(UserError):  # an unreachable remote blocks no change; publishing reports it
        fetch_remote(registry.workspace)
    import_records(registry)


def _validate_reason(reason: str | None, option: str) -> None:
    if reason is not None and (not reason.strip() or len(reason) > history.MAX_REASON_LENGTH):
        raise UserError(f"{option}: a reason must have 1 to {history.MAX_REASON_LENGTH} characters")


def _find_skip_reason(registry: Registry, number: int, action: Action) -> str | None:
    changes = list_alias_changes(registry)
    if changes and changes[-1].version == number:
        return f"version {number} is already the champion"
    replacements = [change for change in changes if change.previous == number]
    if action == "night" and replacements and replacements[-1].action != "night":
        return f"a user replaced version {number}; only `firemlops promote {number}` restores it"
    return None


def _compute_input_digest(workspace: Workspace, catalog: Sequence[Record]) -> str:
    """Exclude the champion, or an unchanged nightly run could undo a rollback."""
    test = [record.model_dump_json() for record in catalog if record.split == "test"]
    rules = workspace.params.model_dump(include={"gate", "evaluate"})
    metrics = workspace.metrics.exists() and read_json(workspace.metrics)
    return compute_json_digest([test, rules, metrics])


def _run_gate(
    registry: Registry,
    version: Version,
    catalog: list[Record],
    action: Action,
    override: str | None,
) -> GateOutcome:
    decision, candidate = None, registry.restore_run(version)
    while decision is None:
        # Outside the lock, since scoring is slow and must not block a rollback.
        evaluation = evaluate_candidate(registry, candidate, catalog, override is not None)
        _import_remote_records(registry)
        with registry.lock_alias():
            import_records(registry)  # completes another process's interrupted import
            if skip_reason := _find_skip_reason(registry, candidate.number, action):
                return GateOutcome("unchanged", candidate.number, [skip_reason])
            champion, changes = registry.get_champion(), list_alias_changes(registry)
            if champion == evaluation.champion and changes == evaluation.alias_changes:
                digest = _compute_input_digest(registry.workspace, catalog)
                decision = _apply_decision(registry, evaluation, digest, action, override)
    report = publish_report(registry, evaluation, decision)
    return GateOutcome(decision.decision, candidate.number, decision.reasons, str(report))


def _apply_decision(
    registry: Registry,
    evaluation: GateEvaluation,
    input_digest: str,
    action: Action,
    override: str | None,
) -> GateDecision:
    candidate, comparison = evaluation.candidate, evaluation.comparison
    rules, path = registry.workspace.params.gate, registry.choose_artifact_path(candidate)
    result, reasons = "promoted", [violation.message for violation in evaluation.violations]
    if reasons and override:
        action, reasons = "override", [f"a user overrode the gate: {override}", *reasons]
    elif reasons:
        result = "rejected"
    else:
        ap50, baseline = format_metric_value(comparison.candidate.metrics["ap50"]), "no champion"
        if comparison.champion:
            baseline = f"the champion's {format_metric_value(comparison.champion.metrics['ap50'])}"
        reasons = [f"passed every rule, with AP50 {ap50} against {baseline}"]
        if action == "night" and rules.wait_for_approval:
            result = "waiting"
            reasons.append(f"`firemlops promote {candidate.number}` approves it")
    decision = GateDecision(
        decision=result,
        reasons=reasons + evaluation.notes,
        input_digest=input_digest,
        champion_before=evaluation.champion.number if evaluation.champion else None,
        time=history.get_utc_timestamp(),
        artifact_path=path,
    )
    document = {"format": COMPARISON_FORMAT, **decision.model_dump()}
    document |= {"rules": rules.model_dump(mode="json"), **comparison.to_document()}
    text = json.dumps(document, indent=1)
    registry.client.log_text(candidate.run_id, text, f"{path}/comparison.json")
    # Set the alias first: after a kill in between, a stored decision would prevent the retry.
    if result == "promoted":
        history.set_champion(registry, action, candidate.number, override, path)
    registry.store_decision(candidate, decision)
    return decision
