"""Scores a candidate and the champion on the current test set, and applies the gate's rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlflow.exceptions import MlflowException

from firemlops.data.catalog.records import Record
from firemlops.errors import UserError
from firemlops.evaluation.comparison import Comparison, GateViolation, compare_model_files
from firemlops.evaluation.gate import find_gate_violations, find_leaked_images
from firemlops.registry.history import AliasChange, find_reverted_versions, list_alias_changes
from firemlops.registry.replication import is_history_missing
from firemlops.registry.store import Registry, Version

_MISSING_HISTORY = (
    "git has nightly runs whose registry is not in this workspace, so a champion may exist. Run "
    "`firemlops nightly` in the original workspace to publish it, or restore its .firemlops "
    "directory. If it is lost, run `firemlops promote {number} --override REASON`"
)


@dataclass(frozen=True)
class GateEvaluation:
    candidate: Version
    champion: Version | None
    comparison: Comparison
    violations: list[GateViolation]
    notes: list[str]
    alias_changes: list[AliasChange]  # the history when the evaluation started


def evaluate_candidate(
    registry: Registry, candidate: Version, catalog: Sequence[Record], overriding: bool = False
) -> GateEvaluation:
    workspace, params = registry.workspace, registry.workspace.params
    changes, champion = list_alias_changes(registry), registry.get_champion()
    if not (test := [record for record in catalog if record.split == "test"]):
        raise UserError(f"{workspace.sources.parent} holds no test images for the gate to score")
    # Score the registry's copy, since that is the file that cameras load.
    candidate_path, champion_path, notes = registry.fetch_onnx(candidate), None, []
    problems = _check_provenance(registry, candidate, catalog, changes)
    messages = [f"{problem} (no setting disables this rule)" for problem in problems]
    if champion:
        try:
            champion_path = registry.get_onnx_path(champion)
            if leaked := find_leaked_images(registry.read_training_hashes(champion) or (), catalog):
                notes.append(f"the champion {_describe_leakage(leaked)}, which inflates its scores")
        except (UserError, MlflowException, OSError) as error:
            if not overriding:  # an override must be able to replace a corrupt champion
                raise
            messages.append(f"the champion could not be scored: {error}")
    elif is_history_missing(registry):
        messages.append(_MISSING_HISTORY.format(number=candidate.number))
    comparison = compare_model_files(
        candidate_path, champion_path, test, workspace.root, params.evaluate, params.gate
    )
    champion_metrics = comparison.champion.metrics if comparison.champion else None
    violations = [GateViolation(None, message) for message in messages] + find_gate_violations(
        comparison.candidate.metrics, champion_metrics, params.gate, comparison.differences
    )
    return GateEvaluation(candidate, champion, comparison, violations, notes, changes)


def _check_provenance(
    registry: Registry, candidate: Version, catalog: Sequence[Record], changes: list[AliasChange]
) -> Iterator[str]:
    """Report test set leakage, and a warm start from a version that was rolled back."""
    if (training_hashes := registry.read_training_hashes(candidate)) is None:
        yield "it has no list of the images that it trained on"
    elif leaked := find_leaked_images(training_hashes, catalog):
        yield f"it {_describe_leakage(leaked)}; 0 are allowed"
    for parent in candidate.parents:
        if change := find_reverted_versions(changes).get(parent):
            reason = f": {change.reason}" if change.reason else ""
            yield f"it started from the weights of version {parent}, which was rolled back{reason}"


def _describe_leakage(leaked: Sequence[Record]) -> str:
    example = f"{leaked[0].source}/{leaked[0].name}"
    return f"trained on {len(leaked)} of the images in the test split's groups, such as {example}"
