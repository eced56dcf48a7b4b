"""Compares a candidate with the champion, on the same images and the same machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from firemlops.data.catalog.records import Record
from firemlops.evaluation.paired import Difference, compute_paired_differences
from firemlops.evaluation.scoring import ModelEvaluation, evaluate_models
from firemlops.evaluation.settings import EvaluateSettings, GateSettings


class GateViolation(NamedTuple):
    metric: str | None  # the overall metric that failed, if any
    message: str


@dataclass(frozen=True)
class Comparison:
    candidate: ModelEvaluation
    champion: ModelEvaluation | None
    differences: list[Difference]

    def to_document(self) -> dict[str, Any]:
        return {
            "candidate": self.candidate.metrics,
            "champion": self.champion.metrics if self.champion else None,
            "differences": [difference.to_document() for difference in self.differences],
        }


def compare_model_files(
    candidate_file: Path,
    champion_file: Path | None,
    records: Sequence[Record],
    root: Path,
    settings: EvaluateSettings,
    gate: GateSettings,
) -> Comparison:
    if champion_file is None:
        return Comparison(evaluate_models([candidate_file], records, root, settings)[0], None, [])
    candidate, champion = evaluate_models([candidate_file, champion_file], records, root, settings)
    differences = compute_paired_differences(candidate.scores, champion.scores, gate)
    return Comparison(candidate, champion, differences)
