import pytest

from firemlops.errors import UserError
from firemlops.stages import teacher
from firemlops.stages.artifacts import write_curve
from firemlops.stages.fingerprint import write_fingerprints
from firemlops.stages.teacher_check import list_teacher_warnings
from firemlops.workspace.scaffold import change_params


@pytest.mark.slow
def test_a_mistake_in_the_student_stops_the_teacher_before_it_trains(workspace):
    change_params(workspace, {"student": {"model": "embr"}})
    write_fingerprints(workspace)
    with pytest.raises(UserError, match="student: there is no model named 'embr'"):
        teacher.run(workspace)


@pytest.mark.parametrize(("teacher_scores", "count"), [([0.6], 0), ([0.2, 0.5], 1), ([], 0)])
def test_a_teacher_no_better_than_its_student_is_reported(teacher_scores, count, workspace):
    for role, scores in (("teacher", teacher_scores), ("student", [0.5, 0.4])):
        epochs = [{"val_ap": score / 2, "val_ap50": score} for score in scores]
        write_curve(workspace.get_curve_path(role), ["val_ap", "val_ap50"], epochs)
    assert len(list_teacher_warnings(workspace)) == count
