"""The `evaluate` and `gate` sections of params.yaml, and the metric names that they accept."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from firemlops.core.settings import Fraction, NonNegativeFloat, OrNone, PositiveInt, Section

HigherIsBetter = Literal[
    "ap", "ap50", "f1", "precision", "recall",
    "image_f1", "image_precision", "image_recall", "event_recall",
]  # fmt: skip
LowerIsBetter = Literal[
    "false_alarm_rate", "small_miss_rate", "frames_to_alarm", "false_alarms_per_day"
]
AccuracyMetric = Literal[HigherIsBetter, LowerIsBetter]
SpeedMetric = Literal["fps", "fps_one_thread", "fps_16"]
CostMetric = Literal[
    "latency_ms", "latency_p95_ms", "latency_16_ms", "latency_16_p95_ms",
    "size_mb", "params", "gflops",
]  # fmt: skip
SliceKind = Literal["class", "size", "source", "tag", "light"]
LIMIT_RULES = ("floors", "ceilings", "max_loss")
UNBOUNDED_METRICS = {
    "frames_to_alarm", "false_alarms_per_day", *get_args(SpeedMetric), *get_args(CostMetric)
}  # fmt: skip


class EvaluateSettings(Section):
    small_area: Fraction = 0.005
    timed_frames: PositiveInt = 100


class GateSettings(Section):
    floors: dict[Literal[HigherIsBetter, SpeedMetric], OrNone[float]] = Field(
        default={"f1": 0.35, "ap50": 0.35, "ap": 0.15, "fps": 25.0}
    )
    ceilings: dict[Literal[LowerIsBetter, CostMetric], OrNone[NonNegativeFloat]] = Field(
        default={"false_alarm_rate": 0.2, "small_miss_rate": 0.9}
    )
    max_loss: dict[AccuracyMetric, OrNone[NonNegativeFloat]] = Field(
        default={"ap50": 0.0, "f1": 0.02, "recall": 0.05, "false_alarm_rate": 0.03}
    )
    guarded: list[AccuracyMetric] = Field(
        default=["ap50", "ap", "f1", "recall", "image_recall",
                 "false_alarm_rate", "small_miss_rate"]
    )  # fmt: skip
    slices: list[SliceKind] = Field(default=list(get_args(SliceKind)))
    confidence: Annotated[float, Field(ge=0.5, le=0.999)] = 0.95
    max_slowdown: OrNone[Fraction] = 0.2
    min_cases: PositiveInt = 20
    wait_for_approval: bool = False

    def get_limits(self, rule: str) -> dict[str, float]:
        return {name: limit for name, limit in getattr(self, rule).items() if limit is not None}

    @property
    def metrics(self) -> list[str]:
        limited = (name for rule in LIMIT_RULES for name in self.get_limits(rule))
        return list(dict.fromkeys([*limited, *self.guarded]))

    def list_keys(self, metric: str) -> list[str]:
        """Return the keys of params.yaml that gate `metric`."""
        keys = [f"gate.{rule}.{metric}" for rule in LIMIT_RULES if metric in self.get_limits(rule)]
        return keys + ["gate.guarded"] * (metric in self.guarded)
