"""Scores networks outside the pipeline, for cross-validation and benchmarks."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from firemlops.data.catalog.records import Record
from firemlops.evaluation.scoring import evaluate_models
from firemlops.evaluation.support import SUPPORT_KIND_BY_METRIC
from firemlops.models.network import Network
from firemlops.training.job import TrainingData
from firemlops.training.onnx_export import export_network
from firemlops.workspace.settings import Params


def export_and_score(
    network: Network, data: TrainingData, records: Sequence[Record], params: Params, file: Path
) -> dict[str, Any]:
    file.write_bytes(export_network(network, data.val, data.root, params.export))
    return evaluate_models([file], records, data.root, params.evaluate)[0].metrics


def compute_mean_and_spread(
    runs: Sequence[Mapping[str, Any]],
) -> dict[str, dict[str, float | None]]:
    """The spread is the sample standard deviation. A run whose metric is None is skipped."""
    values = {key: [r[key] for r in runs if r[key] is not None] for key in SUPPORT_KIND_BY_METRIC}
    return {
        "mean": {key: statistics.fmean(v) if v else None for key, v in values.items()},
        "spread": {key: statistics.stdev(v) if v[1:] else None for key, v in values.items()},
    }
