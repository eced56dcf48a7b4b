"""`CameraPipeline`, with a real ONNX model whose scores are an image's channel levels."""

import pickle
from dataclasses import astuple, replace
from datetime import UTC, datetime

import cv2
import numpy as np
import onnx
import pytest

from firemlops import CameraPipeline, Detector, FrameResult, SafeZones
from firemlops.errors import UserError
from firemlops.inference.contract import METADATA_KEY, ModelInfo

# One box, at the top left. The two scores are the image's highest red and green levels.
GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
levels (uint8[N, H, W, 3] images) => (float[N, 1, 4] boxes, float[N, 1, 2] scores)
<int64[2] axes = {1, 2}, int64[1, 2] channels = {0, 1}, int64[1, 4] red = {0, 0, 0, 0},
 float[4] xyxy = {0, 0, 16, 16}, float zero = {0}, float max_level = {255}>
{
    pixels = Cast<to = 1>(images)
    maxima = ReduceMax<keepdims = 0>(pixels, axes)
    levels = Div(maxima, max_level)
    scores = Gather<axis = 1>(levels, channels)
    corners = Gather<axis = 1>(levels, red)
    zeros = Mul(corners, zero)
    boxes = Add(zeros, xyxy)
}
"""
RED_LEVELS = {"F": 1, "?": 0.4, ".": 0}


def create_model(threshold=0.5, classes=("fire", "smoke"), imgsz=32):
    thresholds = dict.fromkeys(classes, threshold)
    info = ModelInfo(classes=classes, imgsz=imgsz, nms_iou=0.5, thresholds=thresholds)
    model = onnx.parser.parse_model(GRAPH)
    onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
    return model.SerializeToString()


def create_frame(red=0, green=0, side=64):
    return np.full((side, side, 3), (255 * red, 255 * green, 0), np.uint8)


def process_pattern(pipeline, pattern, start_seconds=0):
    return [
        pipeline.process_frame(create_frame(RED_LEVELS[symbol]), seconds)
        for seconds, symbol in enumerate(pattern, start_seconds)
    ]


def format_alarms(results):
    return "".join("F" if result.alarm else "." for result in results)


def summarize_result(result):
    event = result.event and astuple(result.event)
    return result.detections.to_list(), result.suppressed.tolist(), result.alarm, event


@pytest.fixture(scope="module")
def detector():
    return Detector(create_model(), threads=1)


def test_a_path_an_rgb_array_and_a_bgr_array_give_the_same_detections(tmp_path):
    (model_file := tmp_path / "model.onnx").write_bytes(create_model())
    rgb = create_frame(red=1)
    cv2.imwrite(image_file := tmp_path / "frame.png", rgb[..., ::-1])
    pipeline = CameraPipeline(str(model_file))
    results = [
        pipeline.process_frame(image, seconds)
        for seconds, image in enumerate([image_file, str(image_file), rgb])
    ]
    results.append(pipeline.process_frame(rgb[..., ::-1], 3, is_bgr=True))
    results.append(pipeline.process_frame(image_file, 4, is_bgr=True))
    assert format_alarms(results) == "..FFF" and isinstance(results[0], FrameResult)
    for result in results:
        assert result.detections.to_list() == [
            {"label": "fire", "score": 1, "xyxy": [0, 0, 32, 32]}
        ]
    assert np.array_equal(rgb, create_frame(red=1))


@pytest.mark.parametrize(
    ("options", "pattern", "expected_alarms", "expected_events"),
    [
        ({}, "F....F.F.....", ".............", []),
        ({}, "..F.FF.......", ".....FF......", [(1, 5, 6)]),
        ({"confirmation": (1, 1)}, "F.?F", "F..F", [(1, 0, 3)]),
        ({"confirmation": [2, 2], "quiet_seconds": 2}, "FF..FF", ".F...F", [(1, 1, 1), (2, 5, 5)]),
    ],
)
def test_confirmation_gives_alarms_and_events(
    options, pattern, expected_alarms, expected_events, detector
):
    results = process_pattern(CameraPipeline(detector, **options), pattern)
    assert format_alarms(results) == expected_alarms
    assert sorted({astuple(result.event) for result in results if result.event}) == expected_events


def test_a_recording_shorter_than_the_confirmation_alarms_on_its_last_frame(detector):
    pipeline = CameraPipeline(detector)
    assert pipeline.process_frame(create_frame(red=1), 0).is_unconfirmed
    result = pipeline.process_frame(create_frame(red=1), 1, is_last=True)
    assert result.alarm and not result.is_unconfirmed


@pytest.mark.parametrize(
    ("thresholds", "expected_labels"),
    [(None, ["smoke"]), (0.3, ["smoke", "fire"]), (0.9, []), ({"fire": 0.3}, ["smoke", "fire"])],
)
def test_thresholds_override_those_of_the_model(thresholds, expected_labels, detector):
    pipeline = CameraPipeline(detector, thresholds=thresholds)
    result = pipeline.process_frame(create_frame(red=0.4, green=0.6), 0)
    assert result.detections.labels.tolist() == expected_labels
    assert detector.thresholds == {"fire": 0.5, "smoke": 0.5}


@pytest.mark.parametrize(
    ("zones", "is_suppressed"),
    [([[0, 0, 0.5, 0.5]], True), (SafeZones([[0, 0, 1, 1]]), True), ([[0.5, 0, 1, 1]], False)],
)
def test_a_box_in_a_zone_is_kept_but_does_not_alarm(zones, is_suppressed, detector):
    pipeline = CameraPipeline(detector, zones=zones, confirmation=(1, 1))
    result = pipeline.process_frame(create_frame(red=1, side=200), 0)
    assert result.suppressed.tolist() == [is_suppressed]
    assert result.alarm is result.is_review_candidate is not is_suppressed
    assert pipeline.is_positive(result.detections) is result.alarm


def test_a_score_near_the_threshold_marks_the_frame_for_review_only(detector):
    results = process_pattern(CameraPipeline(detector, review_fraction=0.5), "???.")
    assert [result.is_review_candidate for result in results] == [True, True, True, False]
    assert not any(result.alarm or len(result.detections) for result in results)


def test_a_replay_of_cached_detections_gives_the_live_results(detector):
    pattern = "F?F.??FFF...."
    frames = [create_frame(RED_LEVELS[symbol]) for symbol in pattern]
    cache = pickle.dumps(detector.predict_batch(frames, conf=0.01))
    alarm_patterns = set()
    for options in ({}, {"thresholds": 0.3}, {"zones": [[0, 0, 0.5, 0.5]]}):
        live = process_pattern(CameraPipeline(detector, **options), pattern)
        pipeline = CameraPipeline(detector, **options)
        replayed = [
            pipeline.update_tracks(detections, seconds)
            for seconds, detections in enumerate(pickle.loads(cache))
        ]
        assert list(map(summarize_result, replayed)) == list(map(summarize_result, live))
        alarm_patterns.add(format_alarms(replayed))
    assert len(alarm_patterns) == 3


def test_cameras_share_one_batch_and_no_state(detector):
    options = [{}, {"thresholds": 0.3}, {"thresholds": 0.3, "zones": [[0, 0, 1, 1]]}]
    pipelines = [CameraPipeline(detector, **each) for each in options]
    min_score = min(pipeline.min_score for pipeline in pipelines)
    for seconds in range(3):
        inputs = [pipeline.build_input(create_frame(red=0.4), seconds) for pipeline in pipelines]
        batch = zip(pipelines, detector.predict_batch(inputs, min_score), strict=True)
        results = [pipeline.update_tracks(detections, seconds) for pipeline, detections in batch]
    assert format_alarms(results) == ".F."


def test_a_new_model_keeps_the_open_event_and_brings_its_thresholds(detector):
    pipeline = CameraPipeline(detector, thresholds={"smoke": 0.9})
    event = process_pattern(pipeline, "FFF")[-1].event
    pipeline.set_model(create_model(threshold=0.3, imgsz=64))
    results = process_pattern(pipeline, "????", start_seconds=3)
    assert format_alarms(results) == "FFFF" and results[-1].event is event
    assert astuple(event) == (1, 2, 6) and pipeline.thresholds == {"fire": 0.3, "smoke": 0.9}


@pytest.mark.parametrize("model", [b"not ONNX", create_model(classes=("fire", "haze"))], ids=len)
def test_a_rejected_model_leaves_the_previous_one_in_use(model, detector):
    pipeline = CameraPipeline(detector, thresholds={"smoke": 0.9})
    with pytest.raises(UserError, match=r"not an ONNX file|thresholds names \['smoke'\]"):
        pipeline.set_model(model)
    assert pipeline.detector is detector
    assert format_alarms(process_pattern(pipeline, "FFF")) == "..F"


@pytest.mark.parametrize(
    ("image", "timestamp_seconds", "message"),
    [
        (create_frame(), 9.5, "timestamp_seconds=9.5 is before the previous frame's, 10"),
        (create_frame(), float("nan"), "timestamp_seconds=nan must be a finite number"),
        (create_frame(), float("inf"), "timestamp_seconds=inf must be a finite number"),
        (create_frame(), datetime(2026, 1, 1, tzinfo=UTC), "must be a finite number"),
        (create_frame(), None, "timestamp_seconds=None"),
        (create_frame() / 255, 99, r"uint8 RGB .* float64 \(64, 64, 3\)"),
        (create_frame()[..., 0], 99, r"uint8 RGB .* uint8 \(64, 64\)"),
        (create_frame().transpose(2, 0, 1), 99, r"uint8 \(3, 64, 64\)"),
        (create_frame()[:0], 99, r"uint8 \(0, 64, 3\)"),
        (None, 99, "a path or a NumPy array, got NoneType"),
        ("missing.jpg", 99, "missing.jpg: No such file"),
    ],
)
def test_an_invalid_frame_is_an_error_and_changes_no_state(
    image, timestamp_seconds, message, detector
):
    pipeline = CameraPipeline(detector, confirmation=(3, 3))
    process_pattern(pipeline, "FF", start_seconds=9)
    with pytest.raises(UserError, match=message):
        pipeline.process_frame(image, timestamp_seconds)
    assert pipeline.process_frame(create_frame(red=1), np.float32(10)).alarm


@pytest.mark.parametrize(
    ("changes", "timestamp_seconds", "message"),
    [
        ({}, -1, "is before the previous frame's"),
        ({"source_wh": None}, 1, "source_wh is None"),
        ({"labels": np.array(["lamp"])}, 1, "the label 'lamp', but the model has"),
    ],
)
def test_invalid_cached_detections_are_an_error(changes, timestamp_seconds, message, detector):
    pipeline = CameraPipeline(detector, zones=[[0.9, 0.9, 1, 1]])
    detections = pipeline.process_frame(create_frame(red=1), 0).detections
    with pytest.raises(UserError, match=message):
        pipeline.update_tracks(replace(detections, **changes), timestamp_seconds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confirmation": "3/5"}, r"confirmation='3/5' must be \(N, M\)"),
        ({"confirmation": (6, 5)}, "1 <= N <= M <= 10,000, but got 6 of 5"),
        ({"quiet_seconds": float("nan")}, "quiet_seconds=nan"),
        ({"thresholds": 50}, "thresholds=50 must be a number from 0 to 1"),
        ({"thresholds": {"fire": float("nan")}}, r"thresholds\['fire'\]=nan"),
        ({"thresholds": {"Fire": 0.5}}, r"thresholds names \['Fire'\]"),
        ({"review_fraction": 2}, "review_fraction=2"),
        ({"zones": [[10, 10, 200, 90]]}, "zone 1: lies outside the frame"),
        ({"zones": {"north": []}}, "zone 1: expected x1, y1, x2, y2"),
    ],
)
def test_an_invalid_option_is_named(options, message, detector):
    with pytest.raises(UserError, match=message):
        CameraPipeline(detector, **options)


@pytest.mark.parametrize("model", [None, 3])
def test_a_model_of_the_wrong_type_is_an_error(model):
    with pytest.raises(UserError, match="a path or bytes"):
        CameraPipeline(model)
