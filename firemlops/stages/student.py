"""Trains the student on the labels and on the teacher's outputs."""

from firemlops.stages.fit import run_training_stage
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import load_catalog


def run(workspace: Workspace) -> None:
    catalog = load_catalog(workspace) if workspace.params.student.pseudo_labels else []
    run_training_stage(workspace, "student", [r for r in catalog if r.split == "pool"])
