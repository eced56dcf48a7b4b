"""`detect` on images, video and streams."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread, Timer

import cv2
import numpy as np
import pytest
import toy
from helpers import (
    SCRIPTS,
    build_bare_environment,
    draw_test_image,
    run_firemlops_json,
    run_script,
    write_yolo,
)

from firemlops.data.catalog.inbox import Inbox
from firemlops.orchestration import tasks
from firemlops.workspace.datasets.catalog import load_catalog

pytestmark = pytest.mark.slow
FIRE, EMPTY, LOW_SCORE = "F", ".", "?"
LEVELS = {FIRE: 1, EMPTY: 0, LOW_SCORE: 0.35}


def draw_frame(symbol, seed=None):
    """Return BGR pixels with the fire in the left quarter. A `seed` gives it a unique sky."""
    rgb = toy.draw_toy_image("fire", LEVELS[symbol])[0].repeat(2, 0).repeat(2, 1)
    if seed is not None:
        rgb[:60] = cv2.resize(draw_test_image(seed), (128, 60))
    return rgb[..., ::-1].copy()


def write_video(path, pattern, fps=10):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), fps, (128, 128))
    for symbol in pattern:
        writer.write(draw_frame(symbol, seed=rng.integers(1000)))
    writer.release()
    return path


def format_alarms(frames):
    return "".join(FIRE if frame["alarm"] else EMPTY for frame in frames)


def test_too_few_frames_to_confirm_are_not_clear(model, tmp_path):
    patterns = {"a": "FF", "b": "F", "c": "F.", "d": ".....FF", "e": "F......", "f": ".."}
    for name, pattern in patterns.items():
        write_video(tmp_path / f"{name}.mp4", "".join(symbol * 2 for symbol in pattern), fps=1)
    command = ["detect", ".", "--model", model, "--every", 2]
    lines = run_script("firemlops", *command, cwd=tmp_path).stdout.splitlines()
    assert [line for line in lines if line.endswith("frames")] == [
        "a.mp4: alarm on 1 of 2 frames",
        "b.mp4: alarm on 1 of 1 frames",
        "c.mp4: UNCONFIRMED at the end, with detections on 1 of 2 frames",
        "d.mp4: UNCONFIRMED at the end, with detections on 2 of 7 frames",
        "e.mp4: no alarm, with detections on 1 of 7 frames",
        "f.mp4: clear in 2 frames",
    ]
    document = run_firemlops_json(*command, cwd=tmp_path)
    assert [event["source"] for event in document["events"]] == ["a.mp4", "b.mp4"]
    last_frames = {frame["source"][0]: frame for frame in document["frames"]}
    assert [name for name, frame in last_frames.items() if frame["unconfirmed"]] == ["c", "d"]


def test_a_video_gives_one_event_and_a_zone_suppresses_it_but_keeps_the_boxes(model, tmp_path):
    video = write_video(tmp_path / "cam:1.mp4", "F.....FFFF.....FFFF")
    document = run_firemlops_json("detect", video.name, "--model", model, cwd=tmp_path)
    assert format_alarms(document["frames"]) == "........FFFF.....FF"
    event = {"source": video.name, "number": 1, "start_seconds": 0.8, "end_seconds": 1.8}
    assert document["events"] == [event]

    options = ["--model", model, "--safe-zone", "0,0.5,0.5,1", "--annotate", tmp_path / "annotated"]
    process = run_script("firemlops", "detect", video, *options, "--jsonl")
    frames = list(map(json.loads, process.stdout.splitlines()))
    assert format_alarms(frames) == EMPTY * 19
    assert [box["suppressed"] for frame in frames for box in frame["detections"]] == [True] * 9
    annotated = cv2.VideoCapture(str(tmp_path / "annotated" / video.name))
    assert annotated.get(cv2.CAP_PROP_FRAME_COUNT) == 19
    assert cv2.absdiff(annotated.read()[1], draw_frame(FIRE))[70:].max() > 100


def test_each_camera_has_its_own_zones_and_a_damaged_video_hides_nothing(model, tmp_path):
    for camera in ("north", "south"):
        write_video(tmp_path / "in" / camera / "b.mp4", "FFFF")
        cv2.imwrite(tmp_path / "in" / camera / "c.png", draw_frame(FIRE))
    (tmp_path / "in" / "north" / "a.mp4").write_bytes(b"not a video")
    zones = "cameras:\n  north:\n    size: [1000, 1000]\n    zones: [[0, 500, 500, 1000]]\n"
    (tmp_path / "zones.yaml").write_text(zones, encoding="utf-8-sig", newline="\r\n")
    command = ["detect", "in", "--model", model, "--zones", "zones.yaml"]
    process = run_script("firemlops", *command, "--json", cwd=tmp_path)
    document = json.loads(process.stdout)
    assert format_alarms(document["frames"]) == "....." + "..FFF"
    assert process.returncode == 1 and document["errors"] == [
        "in/north/a.mp4: not a video that FFmpeg can read"
    ]
    process = run_script("firemlops", *command, "--camera=nroth", cwd=tmp_path)
    assert "has no camera 'nroth'" in process.stderr


def test_numbered_cameras_get_their_own_zones_and_an_unused_one_is_named(model, tmp_path):
    for name in ("03/1.png", "1/2.png", "2/1.png"):
        (file := tmp_path / "cams" / name).parent.mkdir(parents=True)
        cv2.imwrite(file, draw_frame(FIRE))
    whole_frame = "{zones: [[0, 0, 1, 1]]}"
    cameras = f"1: {{zones: []}}, 2: {whole_frame}, 03: {whole_frame}, 04: {whole_frame}"
    (tmp_path / "zones.yaml").write_text(f"cameras: {{{cameras}}}")
    command = ["detect", "cams", "--model", model, "--zones", "zones.yaml", "--json"]
    process = run_script("firemlops", *command, cwd=tmp_path)
    frames = json.loads(process.stdout)["frames"]
    assert [frame["camera"] for frame in frames] == ["03", "1", "2"]
    assert format_alarms(frames) == ".F."
    assert process.returncode == 0 and "match no file here: 04" in process.stderr


@contextmanager
def serve_mjpeg(*connections):
    """Serve an MJPEG stream on loopback. Each connection sends one pattern, and is then closed."""
    patterns = iter(connections)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (pattern := next(patterns, None)) is None:
                return self.send_error(503)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for symbol in pattern:
                jpeg = cv2.imencode(".jpg", draw_frame(symbol))[1].tobytes()
                header = (
                    f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                )
                with suppress(ConnectionError):
                    self.wfile.write(header.encode() + jpeg + b"\r\n")
                    time.sleep(0.02)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.server
def test_a_dropped_stream_reconnects_keeps_its_event_and_shows_no_password(model):
    with (
        serve_mjpeg(FIRE * 80, None, FIRE * 80 + EMPTY * 500) as host,
        subprocess.Popen(
            [
                SCRIPTS / "firemlops",
                "detect",
                f"http://me:secret@{host}/a?key=secret",
                "--model",
                model,
                "--jsonl",
            ],
            env=build_bare_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        watchdog = Timer(60, process.kill)
        watchdog.start()
        frames = []
        while not format_alarms(frames).endswith(FIRE + EMPTY):  # the end of the last connection
            frames.append(json.loads(process.stdout.readline()))
        process.send_signal(signal.SIGTERM)
        log = process.communicate()[1]
        watchdog.cancel()
    assert {frame["event"] for frame in frames if frame["alarm"]} == {1}
    assert "dropped" in log and "reconnected" in log and "Traceback" not in log
    assert "secret" not in log + str(frames) and frames[0]["source"] == f"http://{host}"


def test_collect_takes_alarms_and_low_scores_within_the_quota(model, workspace, tmp_path):
    for seed, symbol in enumerate(".F?..FF"):
        cv2.imwrite(tmp_path / f"{seed}.png", draw_frame(symbol, seed))
    command = ["-C", workspace.root, "detect", tmp_path, "--model", model, "--collect"]
    document = run_firemlops_json(*command, "--quota", 3, "--camera", "north")
    assert (format_alarms(document["frames"]), document["collected"]) == (".F...FF", 3)
    pool = sorted((r.name, r.source, r.camera, r.split, r.boxes) for r in load_catalog(workspace))
    assert pool == [(f"{seed}.png", "collected", "north", "pool", None) for seed in (1, 2, 5)]
    assert (workspace.sources / "collected.dvc").exists()


def test_frames_collected_during_a_night_wait_for_the_next(model, workspace, tmp_path):
    video = write_video(tmp_path / "lamp.mp4", FIRE * 600, fps=1)
    command = ["-C", workspace.root, "detect", video, "--model", model, "--collect"]
    with workspace.acquire_writer_lock():
        assert run_firemlops_json(*command, "--safe-zone", "0,0,1,1")["collected"] == 0
        collected_count = run_firemlops_json(*command)["collected"]
        assert 2 <= collected_count <= 10 and load_catalog(workspace) == []
        tasks.collect_verdicts.fn(run := tasks.PipelineRun(workspace))
        assert (run.verdict_count, run.warnings) == (0, [])
    pool = load_catalog(workspace)
    assert len(pool) == collected_count and not Inbox(workspace.inbox).list_pending_frames()
    assert len({(r.group, r.sequence) for r in pool}) == 1 and max(r.seconds for r in pool) > 60


def run_without_root_access(*arguments):
    """Root ignores file modes, unless these capabilities are dropped."""
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    command = [*prefix, SCRIPTS / "firemlops", *arguments]
    return subprocess.run(command, env=build_bare_environment(), capture_output=True, text=True)


def test_an_unreadable_directory_stops_import_and_is_reported_by_detect(model, workspace, tmp_path):
    root = write_yolo(tmp_path / "dataset", {"train/a.jpg": "", "test/b.jpg": ""})
    (root / "lost+found").mkdir(mode=0)
    (unreadable := root / "images" / "test").chmod(0)
    imported = run_without_root_access("-C", workspace.root, "import", root)
    detected = run_without_root_access("detect", root, "--model", model, "--json")
    for directory in (unreadable, root / "lost+found"):
        directory.chmod(0o700)
    message = f"{unreadable}: cannot be read: Permission denied"
    assert imported.returncode == detected.returncode == 1 and message in imported.stderr
    document = json.loads(detected.stdout)
    assert (len(document["frames"]), document["errors"]) == (1, [message])
