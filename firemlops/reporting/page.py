"""Renders the report as one HTML page, with no external resource and no script."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from firemlops.evaluation import formatting
from firemlops.evaluation.comparison import Comparison
from firemlops.evaluation.paired import Difference
from firemlops.evaluation.settings import GateSettings
from firemlops.evaluation.slices import OVERALL_SLICE, Slice
from firemlops.reporting.charts import build_precision_charts, build_trend_charts
from firemlops.reporting.image_examples import build_galleries

_LIMIT_LABELS = {"floors": "at least", "ceilings": "at most", "max_loss": "loses at most"}


@dataclass(frozen=True)
class ReportContext:
    """The registry's data that the report shows in addition to the comparison."""

    name: str
    version: int
    champion_version: int | None
    decision: str
    reasons: list[str]
    time: str
    failed_metrics: set[str | None]
    provenance: Mapping[str, str]
    metrics_by_version: Mapping[int, Mapping[str, float]]
    promoted_versions: set[int | None]
    reviewed_version: int | None = None
    fixed: Mapping[str, list[int]] | None = None  # `reviewed_version`'s errors: [fixed, reviewed]


def render_report(
    context: ReportContext, comparison: Comparison, gate: GateSettings, root: Path
) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html.j2").render(
        context=context,
        candidate=comparison.candidate.metrics,
        champion=comparison.champion and comparison.champion.metrics,
        rules=_describe_rules(comparison, gate),
        slices=_build_slice_rows(comparison, gate),
        precision_charts=build_precision_charts(comparison),
        trend_charts=build_trend_charts(context.metrics_by_version, context.promoted_versions),
        galleries=build_galleries(comparison, root),
        formatting=formatting,
    )


def _describe_rules(comparison: Comparison, gate: GateSettings) -> dict[str, list[str]]:
    """Return the gate rules that applied to each metric of the main table."""
    names = [*formatting.list_displayed_metrics(comparison.candidate.metrics), *gate.metrics]
    rows: dict[str, list[str]] = {name: [] for name in names}
    for rule, label in _LIMIT_LABELS.items():
        for name, limit in gate.get_limits(rule).items():
            if comparison.champion or rule != "max_loss":
                rows[name].append(f"{label} {limit:g}")
    for data_slice, metric, _, _, margin in comparison.differences:
        if data_slice == OVERALL_SLICE:
            rows[metric].append(f"chance explains {formatting.format_metric_value(margin)}")
    if comparison.champion and gate.max_slowdown is not None:
        rows["fps_one_thread"].append(f"loses at most {gate.max_slowdown:.0%}")
    return rows


def _build_slice_rows(comparison: Comparison, gate: GateSettings) -> Iterator[dict[str, Any]]:
    differences: dict[Slice, list[Difference]] = {}
    for difference in comparison.differences:
        differences.setdefault(difference.data_slice, []).append(difference)
    for data_slice, scores in comparison.candidate.scores.items():
        if data_slice == OVERALL_SLICE:
            continue
        tests = differences.get(data_slice, [])
        regressed = [test.metric for test in tests if test.is_significant_regression]
        is_gated = comparison.champion and data_slice.kind in gate.slices
        if tests:
            result = "real loss" if regressed else "no real loss"
        elif is_gated or not scores.counts["images"]:
            result = formatting.NOT_MEASURED
        else:
            result = "not compared"
        tested = [test.metric for test in tests]
        yield vars(data_slice) | {"tested": tested, "regressed": regressed, "result": result}
