import re
from dataclasses import replace

import cv2
import pytest
from helpers import build_detections, build_record, draw_test_image

from firemlops.evaluation.comparison import Comparison
from firemlops.evaluation.formatting import METRIC_TITLES
from firemlops.evaluation.matching import match_detections
from firemlops.evaluation.metrics import score_slices, summarise_scores
from firemlops.evaluation.paired import compute_paired_differences
from firemlops.evaluation.scoring import ModelEvaluation
from firemlops.evaluation.settings import GateSettings
from firemlops.reporting.charts import build_precision_charts, build_trend_charts
from firemlops.reporting.image_examples import build_galleries
from firemlops.reporting.page import ReportContext, render_report

MARKUP = '<img src=x onerror="alert(1)">{{7*7}}'
XYXY, THRESHOLDS, GATE = (10, 10, 20, 15), {"fire": 0.5}, GateSettings()
CONTEXT = ReportContext(
    name="fire-detector",
    version=2,
    champion_version=1,
    decision="rejected",
    reasons=[MARKUP],
    time="2026-01-01",
    failed_metrics={"recall"},
    provenance={"parent": MARKUP},
    metrics_by_version={1: {"ap50": 1.0}, 2: {"ap50": 0.5}},
    promoted_versions={1},
    reviewed_version=1,
    fixed={"false alarms": [1, 2], "missed fires": [0, 0]},
)


def build_evaluation(alarm_indices):
    """Images 0 to 24 are dark fires, 25 to 49 are bright fires, and 50 to 59 are negatives."""
    results = []
    for index in range(60):
        record = build_record(f"{MARKUP}{index}", [("fire", *XYXY)] * (index < 50), tag=MARKUP)
        record = record.model_copy(update={"path": "data/sources/source/images/a.png"})
        detections = build_detections(*[("fire", 0.9, *XYXY)] * (index in alarm_indices))
        results.append(match_detections(record, detections, "dark" if index < 25 else "bright"))
    scores = score_slices(results, THRESHOLDS, 0.005)
    metrics = dict.fromkeys(METRIC_TITLES, 1) | summarise_scores(scores) | {"timed_on": "a CPU"}
    return ModelEvaluation(metrics, scores, results, THRESHOLDS)


@pytest.fixture(scope="module")
def comparison():
    """The candidate misses the dark fires, and fixes the champion's two false alarms."""
    candidate, champion = build_evaluation(range(25, 50)), build_evaluation(range(52))
    differences = compute_paired_differences(candidate.scores, champion.scores, GATE)
    return Comparison(candidate, champion, differences)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    (directory := root / "data/sources/source/images").mkdir(parents=True)
    cv2.imwrite(directory / "a.png", cv2.resize(draw_test_image(0), (200, 100)))
    return root


def find_row(page, marker):
    return next(row for row in re.findall("<tr.*?</tr>", page, re.S) if marker in row)


def test_the_page_shows_the_result_of_each_rule_and_slice(comparison, root):
    page = render_report(CONTEXT, comparison, GATE, root)
    assert "Version 2 was rejected" in page and "Version 1 stays the champion" in page
    recall = find_row(page, "<th>Box recall</th>\n    <td>")
    assert all(text in recall for text in ("-0.500", "loses at most 0.05", ">failed<"))
    assert ">passed<" in find_row(page, "<th>FPS</th>")
    assert ">real loss<" in find_row(page, "light:dark")
    assert ">no real loss<" in find_row(page, "light:bright")
    assert ">not measured</td>" in find_row(page, "light:monochrome")
    assert "1 of 2 false alarms are fixed" in page and "missed fires are fixed" not in page


def test_the_page_escapes_user_text_and_has_no_external_resource(comparison, root):
    page = render_report(CONTEXT, comparison, GATE, root)
    assert "&lt;img src=x" in page and "{{7*7}}" in page
    assert not re.search("<img|<script|https?:", page)


def test_a_first_version_is_reported_without_a_champion(comparison, root):
    context = replace(CONTEXT, champion_version=None, decision="waiting", failed_metrics=set())
    page = render_report(context, Comparison(comparison.candidate, None, []), GATE, root)
    assert "waits for approval" in page and "There is no champion" in page
    assert "Missed fires (25)" in page and "loses at most" not in page
    assert ">not compared<" in find_row(page, "light:dark")


def test_galleries_count_every_changed_error_and_crop_around_missed_boxes(comparison, root):
    galleries = list(build_galleries(comparison, root))
    assert [(g.title, g.error_count, len(g.thumbnails)) for g in galleries] == [
        ("Newly missed", 25, 8),
        ("New false alarms", 0, 0),
        ("Fixed: fires now found", 0, 0),
        ("Fixed: false alarms gone", 2, 2),
    ]
    missed, false_alarm = galleries[0].thumbnails[0], galleries[3].thumbnails[0]
    assert (missed.crop_xywh, false_alarm.crop_xywh) == ([0, 0, 80, 40], [0, 0, 200, 100])
    assert [len(missed.alarms_by_role[role]) for role in ("candidate", "champion")] == [0, 1]


def test_a_precision_chart_marks_each_operating_point(comparison):
    (chart,) = build_precision_charts(comparison)
    markers = {role: (x, y) for x, y, role, _ in chart.markers}
    assert markers == {"champion": (1, 50 / 52), "candidate": (0.5, 1)}


def test_a_trend_line_joins_promoted_versions_and_its_ticks_end_at_the_latest():
    metrics_by_version = {version: {"ap50": version / 20} for version in range(1, 21)}
    ap50, f1, *_ = build_trend_charts(metrics_by_version, {None, 1, 20})
    assert ap50.lines == {"served": [(0.025, 0.05), (0.975, 1)]}
    assert (len(ap50.markers), f1.markers) == (20, [])
    assert len(ap50.ticks) <= 8 and ap50.ticks[0.975] == "20"
    assert not any(chart.ticks for chart in build_trend_charts({}, set()))


def test_the_comparison_document_keeps_its_stored_keys(comparison):
    document = comparison.to_document()
    assert list(document) == ["candidate", "champion", "differences"]
    recall = next(entry for entry in document["differences"] if entry["metric"] == "recall")
    assert 0 < recall.pop("chance") < 0.5
    assert recall == {
        "part": {"kind": "all", "name": "all"},
        "metric": "recall",
        "ours": 0.5,
        "theirs": 1,
        "real_loss": True,
    }
