"""Which settings and files change a stage's fingerprint."""

import pytest

from firemlops.core.files import write_atomically, write_json
from firemlops.errors import UserError
from firemlops.stages import warm_start
from firemlops.stages.fingerprint import (
    STAGE_SETTINGS,
    require_current_fingerprint,
    write_fingerprints,
)
from firemlops.workspace import Workspace
from firemlops.workspace.settings import Params


def create_workspace(root, **sections):
    return Workspace(root).with_params(Params.model_validate({"format": 3, **sections}))


def compute_fingerprints(root, **sections):
    write_fingerprints(workspace := create_workspace(root, **sections))
    return {stage: workspace.get_fingerprint_path(stage).read_text() for stage in STAGE_SETTINGS}


def list_changed_stages(before, after):
    return {stage for stage in before if before[stage] != after[stage]}


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({"student": {"lr": 0.1}}, {"student"}),
        ({"teacher": {"epochs": 1}}, {"teacher"}),
        ({"train": {"seed": 1}}, {"teacher", "student"}),
        ({"classes": ["smoke"]}, {"validate", "teacher", "student"}),
        ({"export": {"nms_iou": 0.6}}, {"export"}),
        ({"evaluate": {"timed_frames": 9}}, {"evaluate"}),
        ({"evaluate": {"small_area": 0.3}}, {"validate", "evaluate"}),
        ({"gate": {"min_cases": 1}}, {"validate"}),
        ({"review": {"budget": 1}, "night": {"min_new_labels": 9}}, set()),
        ({"train": {"seed": 0}, "export": {}}, set()),  # the defaults, written out
    ],
)
def test_a_setting_outdates_the_stages_that_read_it(sections, expected, tmp_path):
    before = compute_fingerprints(tmp_path / "one")
    assert list_changed_stages(before, compute_fingerprints(tmp_path, **sections)) == expected


def test_a_stage_gets_only_its_own_settings(tmp_path):
    compute_fingerprints(tmp_path, export={"nms_iou": 0.6}, train={"seed": 7})
    params = Workspace(tmp_path).read_stage_params("export")
    assert (params.export.nms_iou, params.train.seed) == (0.6, 0)


@pytest.mark.parametrize(
    ("path", "student", "expected"),
    [
        ("mine.pt", {"start": "mine.pt"}, {"student"}),
        ("mine.pt", {"model": "mine.pt"}, {"student"}),
        ("data/sources/a/images.jsonl", {}, {"validate"}),
        ("data/sources/a/images.jsonl", {"pseudo_labels": 0.5}, {"validate", "student"}),
        ("data/verdicts/a.jsonl", {}, {"validate"}),
    ],
)
def test_an_edited_file_outdates_a_stage_or_fails_it_if_running(path, student, expected, tmp_path):
    write_atomically(tmp_path / path, "first")
    before, stage = compute_fingerprints(tmp_path, student=student), min(expected)
    workspace = Workspace(tmp_path).with_params(Workspace(tmp_path).read_stage_params(stage))
    require_current_fingerprint(workspace, stage)
    write_atomically(tmp_path / path, "second")
    with pytest.raises(UserError, match="changed after"):
        require_current_fingerprint(workspace, stage)
    assert list_changed_stages(before, compute_fingerprints(tmp_path, student=student)) == expected


def test_a_fingerprint_that_is_rewritten_while_its_stage_runs_fails_the_stage(tmp_path):
    compute_fingerprints(tmp_path, export={"nms_iou": 0.6})
    with pytest.raises(UserError, match="settings changed after"):
        require_current_fingerprint(create_workspace(tmp_path), "export")


def test_missing_weights_are_named(tmp_path):
    with pytest.raises(UserError, match=r"mine\.pt: no such file. It is student\.start"):
        compute_fingerprints(tmp_path, student={"start": "mine.pt"})


def test_a_stage_starts_from_the_champion_only_with_the_settings_of_start_json(tmp_path):
    workspace = create_workspace(tmp_path)
    write_atomically(workspace.get_champion_weights_path("student"), "weights")
    start = warm_start.choose_start(workspace.params, warm_start.StartMetadata(), {}, None, None)
    write_json(workspace.start_metadata_path, start.model_dump(mode="json"))
    for sections, expected in (({}, "champion"), ({"train": {"seed": 1}}, None)):
        compute_fingerprints(tmp_path, **sections)
        assert workspace.read_stage_params("student").student.start == expected
        assert workspace.read_stage_params("teacher").teacher.start is None


def test_the_symlinks_of_an_earlier_release_are_deleted(tmp_path):
    (directory := tmp_path / "outputs" / "code" / "student").mkdir(parents=True)
    (directory / "firemlops.ops.gone").symlink_to("/a/deleted/environment.py")
    compute_fingerprints(tmp_path)
    assert not directory.exists()
