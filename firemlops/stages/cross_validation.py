"""Grouped K-fold of the models in params.yaml."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from firemlops.data.splits.assignment import assign_folds
from firemlops.errors import UserError
from firemlops.stages.fit import get_role_settings
from firemlops.stages.trials import compute_mean_and_spread, export_and_score
from firemlops.training.job import TrainingData, create_job
from firemlops.training.roles import train_role
from firemlops.training.settings import CHAMPION, ROLES
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.validation import validate_workspace


def cross_validate(
    workspace: Workspace, folds: int, log_message: Callable[[str], None]
) -> dict[str, Any]:
    """Folds of train. Val chooses each one's epoch and thresholds, so its score is unbiased."""
    params = workspace.params
    if warm_roles := [role for role in ROLES if params.get_model_settings(role).start == CHAMPION]:
        log_message("The champion has seen every fold, so each starts without it.")
        params = params.with_overrides(**{role: {"start": None} for role in warm_roles})
    records, report = validate_workspace(workspace)
    if not report.passed:
        raise UserError(str(report))
    train, val, pool = ([r for r in records if r.split == s] for s in ("train", "val", "pool"))
    fold_by_group = assign_folds(train, folds, params.evaluate.small_area)

    teacher_settings, student_settings = (
        get_role_settings(params, role, workspace.find_start_weights(params, role))
        for role in ROLES
    )
    # A mistake in the student's settings should not cost a teacher's training first.
    create_job(student_settings, TrainingData(workspace.root, train, val))

    scores = []
    for fold in range(1, folds + 1):
        scored = [record for record in train if fold_by_group[record.group] == fold]
        fold_train, fold_pool = (
            [r for r in split if fold_by_group.get(r.group) != fold] for split in (train, pool)
        )
        log_message(
            f"Fold {fold} of {folds}: training on {len(fold_train)} images, to score {len(scored)}."
        )
        data = TrainingData(workspace.root, fold_train, val, fold_pool)
        teacher, _ = train_role(teacher_settings, data)
        student, _ = train_role(student_settings, data, teacher)
        assert student is not None
        with tempfile.TemporaryDirectory(prefix="firemlops-") as directory:
            model_path = Path(directory, "model.onnx")
            metrics = export_and_score(student, data, scored, params, model_path)
        scores.append(metrics | {"train_images": len(fold_train)})
    return {"folds": scores, **compute_mean_and_spread(scores)}
