"""Display titles and number formats of the metrics."""

from collections.abc import Mapping
from typing import Any

NOT_MEASURED = "not measured"
METRIC_TITLES = {
    "ap50": "AP50",
    "ap": "AP",
    "f1": "Box F1",
    "precision": "Box precision",
    "recall": "Box recall",
    "image_f1": "Image F1",
    "image_precision": "Image precision",
    "image_recall": "Image recall",
    "false_alarm_rate": "False-alarm rate",
    "small_miss_rate": "Small-fire miss rate",
    "event_recall": "Event recall",
    "frames_to_alarm": "Frames to first alarm",
    "false_alarms_per_day": "False alarms per camera-day",
    "fps": "FPS",
    "fps_one_thread": "FPS on one thread",
    "latency_ms": "ms per frame, median",
    "latency_p95_ms": "ms per frame, p95",
    "fps_16": "FPS at batch 16",
    "latency_16_ms": "ms per batch of 16, median",
    "latency_16_p95_ms": "ms per batch of 16, p95",
    "size_mb": "File size, MB",
    "params": "Parameters",
    "gflops": "GFLOPs",
}
SUMMARY_METRICS = ("ap50", "ap", "f1", "image_f1", "false_alarm_rate", "small_miss_rate")
_EVENT_METRICS = ("event_recall", "frames_to_alarm", "false_alarms_per_day")
SLICE_METRICS = ("ap50", "f1", "recall", "false_alarm_rate", "small_miss_rate")


def list_displayed_metrics(metrics: Mapping[str, Any]) -> list[str]:
    """Return every metric's name, without the event metrics if there is no timed sequence."""
    has_sequences = any(metrics[name] is not None for name in _EVENT_METRICS)
    return [name for name in METRIC_TITLES if has_sequences or name not in _EVENT_METRICS]


def format_metric_value(value: float | None, decimals: int = 3) -> str:
    if value is None:
        return NOT_MEASURED
    return f"{value:,.0f}" if value >= 100 else f"{value:.{decimals if value < 2 else 1}f}"


def format_interval(metrics: Mapping[str, Any], key: str) -> str:
    low, high = metrics.get(f"{key}_low"), metrics.get(f"{key}_high")
    # Both are None with too few groups. A stored interval of zero width carries no information.
    return "" if low == high else f"{format_metric_value(low, 2)} to {format_metric_value(high, 2)}"


def format_with_interval(metrics: Mapping[str, Any], key: str) -> str:
    value, interval = format_metric_value(metrics[key]), format_interval(metrics, key)
    return f"{value} ({interval})" if interval else value


def format_counts(counts: Mapping[str, int]) -> str:
    items = (f"{kind.replace('_', ' ')} {count}" for kind, count in counts.items() if count)
    return ", ".join(items) or "no images"


def format_change(candidate_value: float | None, champion_value: float | None) -> str:
    if candidate_value is None or champion_value is None:
        return ""
    change = candidate_value - champion_value
    return ("+" if change > 0 else "-") + format_metric_value(abs(change)) if change else "0"
