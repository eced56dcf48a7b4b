"""A model version and its gate decision, as MLflow's tags store them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel, Field

FORMAT_TAG, HASH_TAG, DECISION_TAG = "firemlops_format", "onnx_sha256", "firemlops_judgement"
PENDING_TAG = "firemlops_files_pending"  # the version's files are in DVC, and not yet in MLflow
RUN_TAG = "firemlops_run_id"  # overrides a version's `run_id`, which is immutable in MLflow
# Format 2 has no records in git, and lacks `teacher_parent`, PENDING_TAG and RUN_TAG.
UNRECORDED_FORMAT, TAG_FORMAT = "2", "3"
FORMAT_FILTER = f"tags.{FORMAT_TAG} LIKE '%'"  # matches the runs and versions of firemlops


class GateDecision(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    decision: str
    reasons: list[str]
    input_digest: Annotated[str, Field(alias="evidence")]  # of the test set, metrics and rules
    champion_before: int | None
    time: str
    artifact_path: Annotated[str, Field(alias="folder")]  # `gate/N`: the comparison and the report


@dataclass(frozen=True)
class Version:
    number: int
    run_id: str
    onnx_sha256: str
    gate_decision: GateDecision | None
    tags: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def is_pending(self) -> bool:
        return PENDING_TAG in self.tags

    @property
    def portable_tags(self) -> dict[str, str]:
        """The tags that are valid in any MLflow store."""
        return {k: v for k, v in sorted(self.tags.items()) if k not in (PENDING_TAG, RUN_TAG)}

    @property
    def parents(self) -> list[int]:
        """The versions whose weights initialized its student and its teacher."""
        values = {self.tags.get(key, "") for key in ("parent", "teacher_parent")}
        return sorted(int(value) for value in values if value.isdecimal())


def parse_decision(tags: Mapping[str, str]) -> GateDecision | None:
    return GateDecision(**json.loads(tags[DECISION_TAG])) if DECISION_TAG in tags else None


def is_waiting(decision: GateDecision | None) -> bool:
    return decision is not None and decision.decision == "waiting"


def get_decision_sort_key(decision: GateDecision | None) -> tuple[str, int]:
    """Order one version's decisions by time, and within a second by the N of `gate/N`."""
    return (decision.time, int(decision.artifact_path.rpartition("/")[2])) if decision else ("", 0)
