"""Decides whether a candidate may become the champion. A missing metric is a violation."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from firemlops.data.catalog.records import Record
from firemlops.evaluation.comparison import GateViolation
from firemlops.evaluation.formatting import format_metric_value
from firemlops.evaluation.paired import EPSILON, Difference, compute_degradation
from firemlops.evaluation.settings import LIMIT_RULES, GateSettings
from firemlops.evaluation.slices import OVERALL_SLICE, Slice
from firemlops.evaluation.support import SUPPORT_KIND_BY_METRIC

Metrics = Mapping[str, Any]
_SPEED_METRIC = "fps_one_thread"
_SETUP_KEYS = ("hardware", "provider", "threads")  # `imgsz` is part of the model, so it may differ


def find_gate_violations(
    candidate: Metrics,
    champion: Metrics | None,
    gate: GateSettings,
    differences: Sequence[Difference] = (),
) -> list[GateViolation]:
    """Return every rule that `candidate` fails, with its values and its key in params.yaml."""
    violations = [
        GateViolation(name, message)
        for name in gate.metrics
        for message in _check_metric(name, candidate, champion, gate)
    ]
    if champion and gate.max_slowdown is not None:
        for message in _check_speed(candidate, champion, gate.max_slowdown):
            violations.append(GateViolation(_SPEED_METRIC, f"{message} (gate.max_slowdown)"))
    return [*violations, *_check_differences(differences, {each.metric for each in violations})]


def find_leaked_images(trained_on: Collection[str], catalog: Sequence[Record]) -> list[Record]:
    """Return the records whose hash is in `trained_on` and whose group has a test image."""
    test_groups = {record.group for record in catalog if record.split == "test"}
    return [r for r in catalog if r.group in test_groups and r.sha256 in trained_on]


def _is_measured(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _check_metric(
    name: str, candidate: Metrics, champion: Metrics | None, gate: GateSettings
) -> Iterator[str]:
    floor, ceiling, max_loss = (gate.get_limits(rule).get(name) for rule in LIMIT_RULES)
    kind = SUPPORT_KIND_BY_METRIC.get(name)
    if kind and (count := candidate.get("counts", {}).get(kind, 0)) < gate.min_cases:
        support = f"{count} {kind.replace('_', ' ')}"
        yield f"{name} rests on {support} in test, under {gate.min_cases} (gate.min_cases)"
        return
    if not _is_measured(value := candidate.get(name, math.nan)):
        yield f"{name} is gated but was not measured ({', '.join(gate.list_keys(name))})"
        return
    if floor is not None and value < floor:
        yield f"{name} is {format_metric_value(value)}, under {floor:g} (gate.floors.{name})"
    if ceiling is not None and value > ceiling:
        yield f"{name} is {format_metric_value(value)}, over {ceiling:g} (gate.ceilings.{name})"
    if champion is None or (max_loss is None and name not in gate.guarded):
        return
    key = "gate.guarded" if max_loss is None else f"gate.max_loss.{name}"
    if not _is_measured(baseline := champion.get(name, math.nan)):
        yield f"the champion's {name} was not measured ({key})"
    elif max_loss is not None and compute_degradation(name, value, baseline) > max_loss + EPSILON:
        yield f"{_format_values(name, value, baseline)}, worse by more than {max_loss:g} ({key})"


def _check_speed(candidate: Metrics, champion: Metrics, max_slowdown: float) -> Iterator[str]:
    setups = [[m.get("setup", {}).get(key) for key in _SETUP_KEYS] for m in (candidate, champion)]
    if None in setups[0] or setups[0] != setups[1]:
        yield (
            f"speeds cannot be compared: the candidate was timed on {candidate.get('timed_on')}, "
            f"and the champion on {champion.get('timed_on')}"
        )
    elif not candidate[_SPEED_METRIC] >= (1 - max_slowdown) * champion[_SPEED_METRIC]:
        values = _format_values(_SPEED_METRIC, candidate[_SPEED_METRIC], champion[_SPEED_METRIC])
        yield f"{values}, slower by more than {max_slowdown:.0%}"


def _check_differences(
    differences: Sequence[Difference], failed_metrics: set[str | None]
) -> Iterator[GateViolation]:
    """Yield at most one violation per metric and per slice, since a broken model fails dozens."""
    failed_slices: set[Slice] = set()
    regressions = (each for each in differences if each.is_significant_regression)
    for regression in sorted(regressions, key=lambda each: each.data_slice != OVERALL_SLICE):
        data_slice, metric, candidate_value, champion_value, margin = regression
        if data_slice in failed_slices or metric in failed_metrics:
            continue
        message = _format_values(metric, candidate_value, champion_value)
        message += f", worse by more than the {format_metric_value(margin)} that chance explains"
        if data_slice == OVERALL_SLICE:
            failed_metrics.add(metric)
            yield GateViolation(metric, f"{message} (gate.guarded)")
        else:
            failed_slices.add(data_slice)
            prefix = f"for {data_slice.kind} '{data_slice.name}'"
            yield GateViolation(None, f"{prefix}, {message} (gate.slices)")


def _format_values(name: str, *values: float) -> str:
    return "{} is {} against the champion's {}".format(name, *map(format_metric_value, values))
