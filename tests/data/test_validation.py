import re
import shutil

import cv2
import pytest
from helpers import import_source, run_firemlops_json

from firemlops.data.catalog.records import Box
from firemlops.stages import validate
from firemlops.stages.artifacts import read_split
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.datasets.validation import validate_records
from firemlops.workspace.scaffold import create_workspace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def populated(scenes, tmp_path_factory):
    workspace = create_workspace(tmp_path_factory.mktemp("populated"), "demo")
    import_source(workspace, scenes)
    return workspace


@pytest.fixture(scope="module")
def records(populated):
    """Sorted by split, with train first and test last."""
    order = ("train", "held", "val", "test")
    return sorted(load_catalog(populated), key=lambda record: order.index(record.split))


def check_records(workspace, records, imported=None):
    return validate_records(workspace, records, imported or records)


def test_valid_data_passes(populated, records):
    report = check_records(populated, records)
    assert report.passed and "passed all" in str(report)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"sha256": "0"}, "as imported"),
        ({"path": "data/sources/source/images/gone.jpg"}, "as imported"),
        ({"path": "data/sources/../../params.yaml"}, "lie in a source"),
        ({"width": 0, "boxes": ()}, "have a size"),
        ({"boxes": None}, "must have labels"),
        ({"boxes": (Box("lamp", 1, 1, 5, 5),)}, "of the classes"),
        ({"boxes": (Box("fire", 5, 1, 5, 5),)}, "have an area"),
        ({"boxes": (Box("fire", 1, 1, 999, 5),)}, "inside their image"),
    ],
)
def test_an_invalid_record_fails_its_rule_and_names_the_file(change, rule, populated, records):
    invalid = [records[0].model_copy(update=change), *records[1:]]
    failed = check_records(populated, invalid).get_failed_checks(blocking=True)[0]
    assert rule in failed.rule and records[0].name in failed.examples[0]


@pytest.mark.parametrize("key", ["group", "sequence"])
def test_a_group_or_sequence_in_train_and_test_fails(key, populated, records):
    first, last = (
        record.model_copy(update={key: "shared"}) for record in (records[0], records[-1])
    )
    (failed,) = check_records(populated, [first, *records[1:-1], last]).get_failed_checks(
        blocking=True
    )
    assert (failed.topic, failed.failures) == ("Leakage", 2)


@pytest.mark.parametrize("change", [{"boxes": (Box("fire", 1, 1, 3, 3),)}, {"split": "test"}])
def test_merged_sources_that_disagree_about_an_image_fail(change, populated, records):
    imported = [*records, records[0].model_copy(update=change)]
    (failed,) = check_records(populated, records, imported).get_failed_checks(blocking=True)
    assert failed.topic == "Duplicates" and records[0].name in failed.examples[0]


def test_too_little_data_names_the_key_that_sets_the_limit(populated, records):
    text = str(check_records(populated, [r for r in records if r.split == "train" and not r.boxes]))
    for expected in ("checks.min_eval_images", "test has 0", "checks.max_negative_share"):
        assert expected in text


def test_partly_labelled_empty_images_are_not_negatives(populated, records):
    fire_only = [r if r.boxes else r.model_copy(update={"only": ("fire",)}) for r in records]
    (failed,) = check_records(populated, fire_only).get_failed_checks(blocking=True)
    assert "gate.min_cases" in failed.rule
    assert failed.examples[0].startswith("test has 0 negatives for gate.ceilings.false_alarm_rate")


def test_drift_is_only_a_warning(workspace, scenes, tmp_path):
    def list_drifted_features():
        report = run_firemlops_json("-C", workspace.root, "validate")
        assert report["passed"]
        rules = " ".join(w["rule"] for w in report["warnings"] if w["topic"] == "Drift")
        return re.findall("brightness|image size|box scale", rules)

    import_source(workspace, scenes)
    dark, unchanged = tmp_path / "dark", tmp_path / "unchanged"
    for directory in (dark, unchanged):
        directory.mkdir()
        (directory / "classes.txt").write_text("fire\nsmoke")
    for file in sorted((scenes / "images" / "train").iterdir())[:30]:
        pixels = cv2.imread(str(file))
        cv2.imwrite(str(unchanged / file.name), pixels[:, ::-1])
        shutil.copy(scenes / "labels" / "train" / f"{file.stem}.txt", unchanged)
        cv2.imwrite(str(dark / file.name), cv2.resize(pixels // 6, (1280, 960)))
        (dark / f"{file.stem}.txt").write_text("0 0.5 0.5 0.01 0.01")
    import_source(workspace, unchanged, "unchanged")
    assert list_drifted_features() == []
    import_source(workspace, dark, "dark")
    assert list_drifted_features() == ["brightness", "image size", "box scale"]


def test_the_page_escapes_file_names_and_has_no_external_resource(populated, records):
    name = "<img src=x onerror=alert(1)> $x {{7*7}}.jpg"
    invalid = records[0].model_copy(update={"name": name, "boxes": (Box("<b>", 1, 1, 5, 5),)})
    page = check_records(populated, [invalid, *records[1:]]).page.read_text()
    assert "failed validation" in page and "Boxes must be of the classes" in page
    assert "&lt;img src=x onerror=alert(1)&gt; $x {{7*7}}.jpg" in page
    assert not re.search("<img|<b>|<script|<link|https?:", page)


def test_the_validate_stage_writes_groups_only_for_test(populated, records):
    assert validate.run(populated).startswith("passed")
    for split in ("train", "val", "test"):
        written = read_split(populated, split)
        assert {r.sha256 for r in written} == {r.sha256 for r in records if r.split == split}
        assert {bool(record.group) for record in written} == {split == "test"}
