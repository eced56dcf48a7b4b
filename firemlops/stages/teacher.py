"""Trains the teacher, or records that there is none."""

from firemlops.stages.fit import get_role_settings, run_training_stage
from firemlops.training.job import TrainingData, create_job
from firemlops.workspace import Workspace


def run(workspace: Workspace) -> None:
    # A mistake in the student's settings should not cost the teacher's training first.
    params = workspace.read_stage_params("student")
    settings = get_role_settings(params, "student", workspace.find_start_weights(params, "student"))
    create_job(settings, TrainingData(workspace.root, [], []))
    run_training_stage(workspace, "teacher")
