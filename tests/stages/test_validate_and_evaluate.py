import json

import pytest
import toy

from firemlops.errors import UserError
from firemlops.evaluation.support import SUPPORT_KIND_BY_METRIC
from firemlops.stages import evaluate, validate
from firemlops.stages.artifacts import read_curve, read_split
from firemlops.stages.trials import compute_mean_and_spread
from firemlops.workspace import Workspace
from firemlops.workspace.scaffold import load_preset_params


@pytest.fixture(scope="module")
def toy_workspace(tmp_path_factory):
    params = load_preset_params("cpu").with_overrides(evaluate={"timed_frames": 5})
    workspace = Workspace(tmp_path_factory.mktemp("stages")).with_params(params)
    toy.write_toy_dataset(workspace)
    return workspace


@pytest.mark.slow
def test_evaluate_writes_the_metrics_without_slices_and_the_curve(toy_workspace):
    toy.ToyDetector().save(toy_workspace.onnx)
    summary = evaluate.run(toy_workspace)
    metrics = json.loads(toy_workspace.metrics.read_text())
    assert "slices" not in metrics and metrics["counts"]["images"] == 200
    assert summary.startswith(f"AP50 {metrics['ap50']:.3f}, F1 {metrics['f1']:.3f}")
    precisions = [
        row["precision"] for row in read_curve(toy_workspace.get_curve_path("precision_recall"))
    ]
    assert sum(precisions) / 101 == pytest.approx(metrics["ap50"], abs=1e-4)


@pytest.mark.slow
def test_failed_validation_does_not_rewrite_the_splits(toy_workspace):
    with pytest.raises(UserError, match=r"checks\.min_train_images"):
        validate.run(toy_workspace)
    assert all(record.group for record in read_split(toy_workspace, "train"))


def test_mean_and_spread_skip_runs_without_a_value():
    empty = dict.fromkeys(SUPPORT_KIND_BY_METRIC)
    runs = [empty | {"ap": 0.2, "f1": 0.5}, empty | {"ap": 0.4}, empty | {"ap": 0.6}]
    summary = compute_mean_and_spread(runs)
    assert summary["mean"] == empty | {"ap": pytest.approx(0.4), "f1": 0.5}
    assert summary["spread"] == empty | {"ap": pytest.approx(0.2)}
