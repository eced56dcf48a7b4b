"""The warm-start policy."""

from datetime import UTC, datetime, timedelta

import pytest

from firemlops.core.files import write_json
from firemlops.errors import UserError
from firemlops.stages import warm_start
from firemlops.stages.warm_start import Champion, StartMetadata, choose_start
from firemlops.workspace import Workspace
from firemlops.workspace.settings import Params

NOW = datetime(2027, 1, 8, tzinfo=UTC)
SPLITS = {"train": "a", "val": "b"}
SHORT = Params(format=3)
FULL = SHORT.with_overrides(teacher={"warm_epochs": None}, student={"warm_epochs": None})
NO_EXPIRY = SHORT.with_overrides(night={"scratch_days": None})
CHAMPION, TAINTED_CHAMPION = Champion(5, set()), Champion(5, {"a removed image"})


def reseed(params):
    return params.with_overrides(train={"seed": 1})


def create_metadata(params=SHORT, age_days=1, version=None):
    start = choose_start(params, StartMetadata(), SPLITS, NOW - timedelta(days=age_days), None)
    return start.model_copy(update={"version": version})


@pytest.mark.parametrize(
    ("params", "previous", "champion", "expected_version"),
    [
        (SHORT, create_metadata(), CHAMPION, 5),
        (SHORT, create_metadata(), None, None),
        (SHORT, StartMetadata(), CHAMPION, None),
        (reseed(SHORT), create_metadata(), CHAMPION, None),
        (reseed(FULL), create_metadata(FULL), CHAMPION, 5),
        (SHORT, create_metadata(), TAINTED_CHAMPION, None),
        (FULL, create_metadata(FULL), TAINTED_CHAMPION, 5),
        (SHORT, create_metadata(age_days=6.9), CHAMPION, 5),
        (SHORT, create_metadata(age_days=6.99), CHAMPION, None),
        (FULL, create_metadata(FULL, age_days=8), CHAMPION, None),
        (NO_EXPIRY, create_metadata(age_days=99), CHAMPION, 5),
    ],
)
def test_choose_start(params, previous, champion, expected_version):
    start = choose_start(params, previous, splits := SPLITS | {"train": "new"}, NOW, champion)
    assert start.version == expected_version
    assert start.scratch_at == (previous.scratch_at if expected_version else NOW)
    assert warm_start.is_start_current(params, start, splits, NOW)


@pytest.mark.parametrize(
    ("params", "metadata", "splits", "expected"),
    [
        (SHORT, create_metadata(version=4), SPLITS, True),
        (SHORT.with_overrides(export={"nms_iou": 0.1}), create_metadata(), SPLITS, True),
        (reseed(SHORT), create_metadata(), SPLITS, False),
        (SHORT, create_metadata(), SPLITS | {"val": "new"}, False),
        (SHORT, create_metadata(age_days=7, version=4), SPLITS, False),
        (SHORT, create_metadata(age_days=7), SPLITS, True),  # not from scratch twice
        (SHORT, StartMetadata(), SPLITS, False),
    ],
)
def test_is_start_current(params, metadata, splits, expected):
    assert warm_start.is_start_current(params, metadata, splits, NOW) == expected


@pytest.mark.parametrize(
    ("version", "reverted", "promoted_parents", "expected"),
    [(2, {2}, [], True), (2, {2}, [1], True), (2, {2}, [2], False), (1, {2}, [], False)],
)
def test_is_start_reverted(version, reverted, promoted_parents, expected):
    metadata = StartMetadata(version=version)
    assert warm_start.is_start_reverted(metadata, reverted, promoted_parents) == expected


@pytest.mark.parametrize(
    ("params", "available", "expected"),
    [
        (SHORT, ["teacher", "student"], ("champion", "champion")),
        (SHORT, ["student"], (None, "champion")),
        (reseed(SHORT), ["teacher", "student"], (None, None)),
        (reseed(FULL), ["teacher", "student"], ("champion", "champion")),
        (SHORT.with_overrides(student={"start": "mine.pt"}), [], (None, "mine.pt")),
    ],
)
def test_resolve_starts(params, available, expected):
    resolved = warm_start.resolve_starts(params, create_metadata(), available)
    assert (resolved.teacher.start, resolved.student.start) == expected


def test_format_2_keeps_its_version_and_leads_to_one_training_from_scratch(tmp_path):
    workspace, digests = Workspace(tmp_path), {"inputs": "a" * 64, "settings": "b" * 64}
    content = {"format": 2, **digests, "version": 3, "scratch_at": "2027-01-07T00:00:00+00:00"}
    write_json(workspace.start_metadata_path, content)
    metadata = warm_start.read_metadata(workspace)
    assert (metadata.version, metadata.scratch_at) == (3, NOW - timedelta(days=1))
    assert not warm_start.is_start_current(SHORT, metadata, SPLITS, NOW)
    start = choose_start(SHORT, metadata, SPLITS, NOW, CHAMPION)
    assert (start.format, start.version) == (3, None)
    assert choose_start(SHORT, start, {}, NOW, CHAMPION).version == 5


@pytest.mark.parametrize("number", [1, 4])
def test_another_format_is_refused(number, tmp_path):
    write_json(Workspace(tmp_path).start_metadata_path, {"format": number, "settings": []})
    with pytest.raises(UserError, match=f"start.json has format {number}"):
        warm_start.read_metadata(Workspace(tmp_path))
