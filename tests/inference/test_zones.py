"""Safe zones, the zones file, and matching files to cameras."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firemlops import SafeZones
from firemlops.errors import UserError
from firemlops.inference.camera_matching import match_cameras
from firemlops.inference.cameras import read_zones


@pytest.mark.parametrize(
    ("zones", "suppressed"),
    [
        ([], False),
        ([[0, 0, 1, 1]], True),
        ([[0, 0, 0.3, 1]], True),  # exactly half
        ([[0, 0, 0.29, 1]], False),
        ([[0, 0, 0.26, 1], [0.34, 0, 1, 1]], True),  # neither alone, but together
        ([[0, 0, 0.28, 1]] * 3, False),  # an overlap counts once
        ([[[0.19, 0.2], [0.42, 0.2], [0.19, 0.42]]], True),
        ([[[0.2, 0.2], [0.39, 0.2], [0.2, 0.39]]], False),  # though its bounds cover most
    ],
)
def test_a_box_is_suppressed_when_half_of_it_lies_in_the_union(zones, suppressed):
    box = np.array([[40.0, 20, 80, 40]])
    assert SafeZones(zones).suppress(box, (200, 100)).tolist() == [suppressed]


rectangles = st.tuples(*[st.integers(0, 9)] * 2, *[st.integers(1, 10)] * 2).map(
    lambda r: (r[0], r[1], r[0] + r[2], r[1] + r[3])
)


@given(st.lists(rectangles, max_size=5), rectangles)
def test_the_rule_agrees_with_counting_pixels(zones, box):
    zone_mask = np.zeros((20, 20), bool)
    for x1, y1, x2, y2 in zones:
        zone_mask[y1:y2, x1:x2] = True
    expected = zone_mask[box[1] : box[3], box[0] : box[2]].mean() >= 0.5
    assert SafeZones(zones, (20, 20)).suppress(3 * np.array([box]), (60, 60))[0] == expected


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ("{zones: [[10, 10, 200, 90]]}", "camera '7', zone 1: lies outside the frame"),
        ("{size: [64, 48], zones: [[0, 0, 1, 1], [0, 0, 99, 9]]}", "zone 2: lies outside"),
        ("{zones: [[0.5, 0.5, 0.2, 0.2]]}", "from top left to bottom right"),
        ("{zones: [[[0, 0], [1, 1], [1, 0], [0, 1]]]}", "edges cross"),
        ("{zones: [[[0, 0], [1, 1]]]}", "expected x1, y1, x2, y2"),
        ("{zones: [0, 0, 1, 1]}", "cameras.7.zones.0 is 0"),
        ("{zones: [[0, 0, .nan, 1]]}", "nan"),
        ("{zone: []}", "did you mean 'cameras.7.zones'"),
    ],
)
def test_an_invalid_zone_is_named_in_the_error(camera, message, tmp_path):
    (tmp_path / "zones.yaml").write_text(f"cameras:\n  7: {camera}")
    with pytest.raises(UserError, match=rf"zones\.yaml: .*{message}"):
        read_zones(tmp_path / "zones.yaml")


def test_camera_names_keep_their_spelling(tmp_path):
    names = ["03", "3", "010", "1.10", "1e3", "0x1F", "1_000", "+7", "true", "null", "2026-01-01"]
    lines = "".join(f"  {name}: {{zones: []}}\n" for name in names)
    (file := tmp_path / "zones.yaml").write_text(f"cameras:\n{lines}")
    assert list(read_zones(file)) == names
    file.write_text("cameras: {1: {zones: []}, '1': {zones: []}}")
    with pytest.raises(UserError, match="listed twice"):
        read_zones(file)


@pytest.mark.parametrize(
    ("expected", "ambiguous"),
    [
        ({"cams/1/2.jpg": "1", "cams/2/1.jpg": "2", "cams/1/may/2.jpg": "1"}, []),
        ({"north/south.mp4": "north", "clips/south.mp4": "south"}, []),
        ({"clips/1.mp4": "1", "clips/2.mp4": "2", "clips/east.mp4": None}, []),
        ({"2026/05/1/a.jpg": "1", "2026/06/2/a.jpg": "2", "2026/06/3/a.jpg": None}, []),
        ({"1/1/a.jpg": "1", "1/../2/a.jpg": "2"}, []),
        ({}, ["cams/1/2/a.jpg", "north/south/a.jpg"]),
        ({"cams/1/a.jpg": "1"}, ["cams/east/2.jpg", "cams/east/2/a.jpg"]),
        ({}, ["cams/3/2.jpg"]),
        ({"frames/0.jpg": None}, ["frames/1.jpg", "frames/2.jpg"]),
    ],
)
def test_a_frame_or_day_number_does_not_match_a_camera(expected, ambiguous, tmp_path):
    files = [tmp_path / name for name in (*expected, *ambiguous)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    assert match_cameras(files, {"1", "2", "north", "south"}) == (
        {tmp_path / name: camera for name, camera in expected.items() if camera},
        [tmp_path / name for name in ambiguous],
    )
