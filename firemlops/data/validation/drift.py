"""Compares the latest import with the earlier train images. Drift is only a warning."""

import math
from collections.abc import Callable, Sequence
from statistics import median

import numpy as np

from firemlops.data.catalog.records import Record
from firemlops.data.validation.table import CheckTable, describe_record, expect_range

_MIN_IMAGE_COUNT = 10
# Train's central 80%, with a margin because many datasets have only one image size.
_PERCENTILES, _MARGIN = (10, 90), 1.05


def _compute_box_scale(record: Record) -> float | None:
    areas = [box.area for box in record.boxes or ()]
    return math.sqrt(max(median(areas), 0) / (record.width * record.height or 1)) if areas else None


_FEATURES: dict[str, Callable[[Record], float | None]] = {
    "brightness": lambda record: record.brightness,
    "image size": lambda record: max(record.width, record.height),
    "box scale": _compute_box_scale,
}


def build_drift_checks(records: Sequence[Record]) -> CheckTable:
    last_batch = max(record.batch for record in records)
    latest = [record for record in records if record.batch == last_batch]
    train = [record for record in records if record.batch < last_batch and record.split == "train"]
    table = CheckTable("Drift", {}, lambda row: describe_record(latest[row]), [])
    for name, compute_feature in _FEATURES.items():
        column = list(map(compute_feature, latest))
        values = [value for value in column if value is not None]
        reference = [value for value in map(compute_feature, train) if value is not None]
        if min(len(values), len(reference)) >= _MIN_IMAGE_COUNT:
            low, high = (np.percentile(reference, _PERCENTILES) * (1 / _MARGIN, _MARGIN)).tolist()
            rule = (
                f"The {name} of most of the latest import (median {median(values):.4g}) "
                f"should lie in train's usual range, {low:.4g} to {high:.4g}"
            )
            table.columns[name] = column
            table.rules.append(expect_range(name, rule, low, high, mostly=0.5, severity="warning"))
    return table
