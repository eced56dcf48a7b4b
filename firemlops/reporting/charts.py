"""The data of the report's line charts. All coordinates are fractions of an axis, from 0 to 1."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from math import ceil

from firemlops.evaluation.comparison import Comparison
from firemlops.evaluation.curves import RECALL_POINTS, compute_curves_by_class
from firemlops.evaluation.formatting import METRIC_TITLES, format_metric_value

_TREND_METRICS = ("ap50", "f1", "false_alarm_rate", "small_miss_rate")
_MAX_TICK_COUNT = 8


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    ticks: dict[float, str]
    lines: dict[str, list[tuple[float, float]]]  # by CSS class
    markers: list[tuple[float, float, str, str]]  # x, y, CSS class, tooltip


def build_precision_charts(comparison: Comparison) -> Iterator[Chart]:
    roles = {"champion": comparison.champion, "candidate": comparison.candidate}
    models = {role: model for role, model in roles.items() if model}
    curves = {role: compute_curves_by_class(model.results) for role, model in models.items()}
    for label in curves["candidate"]:
        lines, markers = {}, []
        for role, model in models.items():
            lines[role] = list(zip(RECALL_POINTS.tolist(), curves[role][label], strict=True))
            metrics = model.metrics["slices"]["class"][label]
            if metrics["precision"] is not None:
                tooltip = f"{role}'s threshold, {format_metric_value(model.thresholds[label])}"
                markers.append((metrics["recall"], metrics["precision"], role, tooltip))
        yield Chart(label, "recall", {0: "0", 0.5: "0.5", 1: "1"}, lines, markers)


def build_trend_charts(
    metrics_by_version: Mapping[int, Mapping[str, float]], promoted_versions: Collection[int | None]
) -> Iterator[Chart]:
    versions = sorted(metrics_by_version)
    positions = {version: (index + 0.5) / len(versions) for index, version in enumerate(versions)}
    tick_step = ceil(len(versions) / _MAX_TICK_COUNT) or 1
    ticks = {positions[version]: str(version) for version in versions[::-tick_step]}
    for metric in _TREND_METRICS:
        markers = []
        for version, x in positions.items():
            if (y := metrics_by_version[version].get(metric)) is not None:
                style = "served" if version in promoted_versions else "unserved"
                markers.append((x, y, style, f"version {version}: {format_metric_value(y)}"))
        line = [(x, y) for x, y, style, _ in markers if style == "served"]
        yield Chart(METRIC_TITLES[metric], "version", ticks, {"served": line}, markers)
