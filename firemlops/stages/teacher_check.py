"""Warns of a teacher that is no more accurate than its student."""

from firemlops.stages.artifacts import read_curve
from firemlops.workspace import Workspace


def list_teacher_warnings(workspace: Workspace) -> list[str]:
    curves = [read_curve(workspace.get_curve_path(role)) for role in ("teacher", "student")]
    if not all(curves):
        return []
    # The trainer keeps the last of the epochs with the best AP.
    teacher, student = (max(c[::-1], key=lambda e: e["val_ap"])["val_ap50"] for c in curves)
    if teacher > student:
        return []
    return [
        f"the teacher is no better than its student on val (AP50 {teacher:.3f} against "
        f"{student:.3f}): raise teacher.epochs, or choose another teacher.model"
    ]
