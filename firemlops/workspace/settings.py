"""params.yaml as one typed model, assembled from each package's section."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator, model_validator

from firemlops.core.settings import (
    NonEmptyString,
    OrNone,
    PositiveFloat,
    PositiveInt,
    Section,
    load_settings,
)
from firemlops.curation.settings import ReviewSettings
from firemlops.data.validation.settings import ChecksSettings
from firemlops.evaluation.settings import UNBOUNDED_METRICS, EvaluateSettings, GateSettings
from firemlops.training.settings import (
    ExportSettings,
    ModelSettings,
    Role,
    StudentSettings,
    TrainSettings,
)
from firemlops.workspace.cron import validate_cron_line

Slug = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]
# Class names become part of MLflow's metric names, which allow little punctuation.
ClassName = Annotated[str, Field(pattern=r"^\w[\w -]*$")]


# These two sections are defined here because their packages are above `workspace`.
class RegistrySettings(Section):
    name: Slug = "fire-detector"
    keep_versions: OrNone[PositiveInt] = 60


class NightlySettings(Section):
    schedule: OrNone[NonEmptyString] = "0 2 * * *"
    timezone: NonEmptyString = "UTC"
    min_new_labels: PositiveInt = 1
    scratch_days: OrNone[PositiveFloat] = 7.0
    deadline_hours: OrNone[PositiveFloat] = 20.0
    git_remote: OrNone[Slug] = None
    gpu_pool: OrNone[Slug] = None
    webhook: OrNone[NonEmptyString] = None

    @field_validator("schedule")
    @classmethod
    def _validate_schedule(cls, cron: str | None) -> str | None:
        if cron:
            validate_cron_line(cron)
        return cron

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except KeyError, ValueError, OSError:
            raise ValueError("not a time zone, such as UTC or Europe/Lisbon") from None

    @field_validator("webhook")
    @classmethod
    def _validate_block_name(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+", name):
            raise ValueError("name a Prefect block as TYPE/NAME; a URL would be committed to git")
        return name


class Params(Section):
    format: Literal[3] = 3
    classes: list[ClassName] = Field(default=["fire", "smoke"], min_length=1)
    checks: ChecksSettings = ChecksSettings()
    train: TrainSettings = TrainSettings()
    teacher: ModelSettings = ModelSettings()
    student: StudentSettings = StudentSettings()
    export: ExportSettings = ExportSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    gate: GateSettings = GateSettings()
    review: ReviewSettings = ReviewSettings()
    registry: RegistrySettings = RegistrySettings()
    night: NightlySettings = NightlySettings()

    def get_model_settings(self, role: Role) -> ModelSettings:
        return self.teacher if role == "teacher" else self.student

    def to_document(self) -> dict[str, Any]:
        """The values as params.yaml spells them, with `auto` and `none`."""
        return self.model_dump(mode="json")

    def with_overrides(self, **sections: dict[str, Any]) -> Params:
        document = self.to_document()
        return Params.model_validate(document | {k: document[k] | v for k, v in sections.items()})

    @model_validator(mode="before")
    @classmethod
    def _prepare_document(cls, document: Any) -> Any:
        """Refuse another format before its keys, and treat an empty section as a missing one."""
        if not isinstance(document, dict):
            return document
        if (number := document.get("format", 3)) not in (3, "3"):
            raise ValueError(f"format is {number!r}, but this release of firemlops reads format 3")
        sections = cls.model_fields.keys() - {"format", "classes"}
        default_keys = {"format", *(key for key in sections if document.get(key) is None)}
        return {key: value for key, value in document.items() if key not in default_keys}

    @model_validator(mode="after")
    def _validate_across_keys(self) -> Params:
        if self.student.pseudo_labels and not self.teacher.model:
            raise ValueError("student.pseudo_labels needs a teacher.model")
        for rule in ("ceilings", "max_loss"):
            for name, limit in self.gate.get_limits(rule).items():
                if limit > 1 and name not in UNBOUNDED_METRICS:  # a percentage would pass anything
                    raise ValueError(f"gate.{rule}.{name} is {limit:g}, but must be from 0 to 1")
        return self

    @field_validator("classes")
    @classmethod
    def _validate_distinct_classes(cls, classes: list[str]) -> list[str]:
        if len({name.casefold() for name in classes} - {"none"}) < len(classes):
            raise ValueError("names must differ from each other, and from 'none'")
        return classes


def load_params(path: Path) -> Params:
    return load_settings(path, Params)
