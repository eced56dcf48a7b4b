"""Scores the exported file on test."""

import numpy as np

from firemlops.core.files import write_json
from firemlops.evaluation.curves import RECALL_POINTS, compute_curves_by_class
from firemlops.evaluation.scoring import evaluate_models
from firemlops.stages.artifacts import read_split, write_curve
from firemlops.workspace import Workspace


def run(workspace: Workspace) -> str:
    settings, test = workspace.params.evaluate, read_split(workspace, "test")
    (evaluation,) = evaluate_models([workspace.onnx], test, workspace.root, settings)
    # The slices would add hundreds of columns to `dvc metrics`. The report has them.
    metrics = {key: value for key, value in evaluation.metrics.items() if key != "slices"}
    write_json(workspace.metrics, metrics)

    precisions = np.mean(list(compute_curves_by_class(evaluation.results).values()), axis=0)
    points = zip(RECALL_POINTS.round(2), precisions.round(4), strict=True)
    rows = ({"recall": recall, "precision": precision} for recall, precision in points)
    write_curve(workspace.get_curve_path("precision_recall"), ["recall", "precision"], rows)
    summary = f"AP50 {metrics['ap50']:.3f}, F1 {metrics['f1']:.3f}, {metrics['fps']:.0f} FPS"
    print(f"Test {summary}")
    return summary
