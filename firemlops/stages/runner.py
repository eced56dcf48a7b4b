"""Runs one stage of dvc.yaml with the settings in its fingerprint."""

import gc
from importlib import import_module

from firemlops.core.progress import report_progress, report_step
from firemlops.stages.fingerprint import require_current_fingerprint, write_fingerprints
from firemlops.stages.teacher_check import list_teacher_warnings
from firemlops.workspace import Workspace

FINGERPRINT_STAGE = "code"
STAGE_TITLES = {
    "validate": "Validate the data",
    "teacher": "Train the teacher",
    "student": "Train the student",
    "export": "Export to ONNX",
    "evaluate": "Evaluate on test",
}


def run_stage(workspace: Workspace, stage: str) -> None:
    if stage == FINGERPRINT_STAGE:
        write_fingerprints(workspace)
        return
    workspace = workspace.with_params(workspace.read_stage_params(stage))
    gc_thresholds = gc.get_threshold()
    with report_step(STAGE_TITLES[stage]):
        require_current_fingerprint(workspace, stage)
        if summary := import_module(f"firemlops.stages.{stage}").run(workspace):
            report_progress(detail=summary)
        require_current_fingerprint(workspace, stage)
    gc.set_threshold(*gc_thresholds)  # `validate` raises them, and a training may follow
    for warning in list_teacher_warnings(workspace) if stage == "student" else ():
        print(f"Warning: {warning}")
