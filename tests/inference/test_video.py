"""Video decoding, for import and for `detect`."""

import json
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import av
import cv2
import numpy as np
import pytest
import toy
from av.codec.context import Flags
from helpers import draw_test_image, run_script, scan_dataset

from firemlops.core.images import read_rgb
from firemlops.data.importing.video_frames import sample_frames
from firemlops.errors import UserError
from firemlops.inference import video as video_module
from firemlops.inference import video_decoder
from firemlops.inference.video import open_video

FPS = 10


def draw_frame(index=0, has_fire=True):
    rgb = toy.draw_toy_image("fire", has_fire)[0].repeat(2, 0).repeat(2, 1)
    rgb[:56] = cv2.resize(draw_test_image(index), (128, 56))
    return rgb


def encode_video(path, frame_count=40, codec="libx264", has_fire=True, configure=None, **options):
    with av.open(path, "w", options=options) as container:
        pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream = container.add_stream(codec, FPS, width=128, height=128, pix_fmt=pixel_format)
        if codec != "mjpeg":  # a keyframe every 10 frames, and none for a change of scene
            scene_threshold = "0" if codec == "libx264" else "1000000000"
            stream.cctx.options = {"g": "10", "sc_threshold": scene_threshold}
        if configure:
            configure(container, stream)
        for index in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(draw_frame(index, has_fire))))
        container.mux(stream.encode())
    return path


def overwrite_packet(path, packet_index, start_fraction=0.0):
    """Replace the packet's bytes from `start_fraction` of its size to its end."""
    with av.open(path) as container:
        payload = bytes(list(container.demux(video=0))[packet_index])
    payload = payload[int(start_fraction * len(payload)) :]
    path.write_bytes(path.read_bytes().replace(payload, b"\xfe" * len(payload), 1))


def decode_video(location, every_seconds=0):
    """Return the intact frames, and the error message if there is one."""
    frames = []
    try:
        with open_video(location) as video:
            frames.extend(video.sample_frames(every_seconds))
    except UserError as error:
        return frames, str(error)
    return frames, None


@contextmanager
def serve_http(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_interlaced_video_alarms_and_is_imported_with_its_pixels(model, tmp_path):
    def enable_interlacing(container, stream):
        stream.cctx.flags |= Flags.interlaced_dct | Flags.interlaced_me

    for name, codec in {"a.mp4": "libx264", "b.mts": "libx264", "c.mpg": "mpeg2video"}.items():
        with av.open(
            encode_video(tmp_path / name, 12, codec, configure=enable_interlacing)
        ) as container:
            assert next(container.decode(video=0)).interlaced_frame
    process = run_script("firemlops", "detect", tmp_path, "--model", model)
    assert process.returncode == 0 and process.stdout.count("alarm on 10 of 12 frames") == 3
    assert [record.seconds for record in scan_dataset(tmp_path).records] == [0, 1] * 3
    for _, seconds, jpeg in sample_frames(tmp_path / "a.mp4", 1):
        (tmp_path / "frame.jpg").write_bytes(jpeg)
        difference = cv2.absdiff(read_rgb(tmp_path / "frame.jpg"), draw_frame(int(seconds * FPS)))
        assert difference.mean() < 8


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_the_display_matrix_is_applied(quarter_turns, is_mirrored, tmp_path):
    def set_rotation(container, stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)

    (frame,), _ = decode_video(encode_video(tmp_path / "a.mp4", 1, configure=set_rotation))
    expected = np.rot90(draw_frame(), quarter_turns)[:, :: -1 if is_mirrored else 1, ::-1]
    assert np.abs(frame.bgr.astype(int) - expected).mean() < 8


@pytest.mark.parametrize(
    ("name", "codec", "packet_index", "start_fraction"),
    [
        ("a.mp4", "libx264", 0, 0),
        ("a.mp4", "libx264", 10, 0),
        ("a.mp4", "libx264", 11, 0),
        ("a.mp4", "libx264", 38, 0),
        ("a.mp4", "libx264", 39, 0),
        ("a.mkv", "libx264", 10, 0.3),
        ("a.avi", "mpeg4", 0, 0),
        ("a.avi", "mpeg4", 10, 0.3),
        ("a.avi", "mjpeg", 10, 0),
    ],
)
def test_damaged_frames_are_skipped_and_reported(
    name, codec, packet_index, start_fraction, tmp_path
):
    expected, _ = decode_video(path := encode_video(tmp_path / name, codec=codec))
    overwrite_packet(path, packet_index, start_fraction)
    frames, error = decode_video(path)
    assert f"{name}: " in error and "could not be decoded" in error
    assert 20 <= len(frames) < 40
    for frame in frames:
        assert np.array_equal(frame.bgr, expected[frame.number].bgr)
        assert frame.seconds == expected[frame.number].seconds


def test_a_skipped_matroska_cluster_is_reported(tmp_path):
    with av.open(path := encode_video(tmp_path / "a.mkv")) as container:
        byte_offset = list(container.demux(video=0))[15].pos
    content = path.read_bytes()
    path.write_bytes(content[: byte_offset - 3] + bytes(8) + content[byte_offset + 5 :])
    frames, error = decode_video(path)
    assert len(frames) < 40 and error.startswith(f"{path}: ")


@pytest.mark.slow
def test_a_damaged_video_is_never_clear_and_still_alarms(model, tmp_path):
    for name, has_fire in {"empty.mp4": False, "fire.mp4": True}.items():
        overwrite_packet(encode_video(tmp_path / name, 10, has_fire=has_fire), 2)
    process = run_script("firemlops", "detect", tmp_path, "--model", model)
    assert process.returncode == 1 and process.stderr.count("could not be decoded") == 2
    assert "clear" not in process.stdout and "fire.mp4: ALARM" in process.stdout
    process = run_script("firemlops", "detect", tmp_path / "empty.mp4", "--model", model, "--json")
    assert len(json.loads(process.stdout)["frames"]) <= 2


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mjpeg")]
)
@pytest.mark.parametrize("kept_fraction", [0.5, 0.92])
@pytest.mark.slow
def test_a_truncated_file_is_an_error_after_its_intact_frames(name, codec, kept_fraction, tmp_path):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    content = (path := encode_video(tmp_path / name, 200, codec, **options)).read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))])
    frames, error = decode_video(path)
    assert len(frames) == pytest.approx(200 * kept_fraction, abs=10)
    assert f"{name}: unreadable after" in error


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv", "a.mts"])
@pytest.mark.parametrize("offset_seconds", [0, 100])
def test_longer_audio_and_a_start_offset_are_not_damage(name, offset_seconds, tmp_path):
    def add_audio(container, stream):
        audio = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 48_000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*audio.encode(silence), *audio.encode()])

    options = {"configure": add_audio, "output_ts_offset": str(offset_seconds)}
    frames, error = decode_video(encode_video(tmp_path / name, 15, **options), every_seconds=1)
    assert ([frame.seconds for frame in frames], error) == ([0, 1], None)


def test_sampling_continues_when_the_timestamps_restart(tmp_path):
    path = encode_video(tmp_path / "a.mts", 20)
    path.write_bytes(path.read_bytes() * 3)
    frames, error = decode_video(path, every_seconds=1)
    assert ([frame.seconds for frame in frames], error) == ([0, 1, 2, 3, 4, 5], None)


def test_a_recording_that_starts_between_keyframes_is_not_damaged(tmp_path):
    with av.open(path := encode_video(tmp_path / "a.mts")) as container:
        byte_offset = list(container.demux(video=0))[5].pos
    path.write_bytes(path.read_bytes()[byte_offset:])
    frames, error = decode_video(path)
    assert (len(frames), error) == (30, None)


def test_a_video_over_the_pixel_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(video_decoder, "MAX_IMAGE_PIXELS", 128 * 128 - 1)
    frames, error = decode_video(encode_video(tmp_path / "a.mp4", 2))
    assert frames == [] and "over the limit" in error


def test_a_colour_space_that_cannot_be_converted_is_an_error(tmp_path):
    def set_ictcp(container, stream):
        stream.cctx.colorspace = 14

    frames, error = decode_video(encode_video(tmp_path / "a.mp4", 2, configure=set_ictcp))
    assert frames == [] and "a.mp4: FFmpeg cannot convert" in error


def test_an_audio_file_is_not_a_video(tmp_path):
    with av.open(tmp_path / "audio.mp4", "w") as container:
        audio = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*audio.encode(silence), *audio.encode()])
    assert "audio.mp4: not a video" in decode_video(tmp_path / "audio.mp4")[1]


def test_a_name_and_metadata_that_are_not_utf8_are_accepted(tmp_path):
    path = encode_video(tmp_path / "a.avi", 3, "mjpeg")
    path = path.rename(tmp_path / "caf\udce9 %d.avi")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9\xff\xe9\xff"))
    frames, error = decode_video(path)
    assert (len(frames), error) == (3, None)


@pytest.mark.slow
@pytest.mark.server
def test_a_slow_consumer_does_not_cause_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(video_module, "TIMEOUT_SECONDS", 2)
    encode_video(tmp_path / "a.mp4", 100, movflags="faststart")
    with (
        serve_http(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as url,
        open_video(f"{url}/a.mp4") as video,
    ):
        next(frames := video.sample_frames(0))
        time.sleep(2.2)
        assert len(list(frames)) == 99


@pytest.mark.slow
@pytest.mark.server
def test_an_http_recording_is_played_as_a_file(model, tmp_path):
    encode_video(tmp_path / "a.mp4", movflags="faststart")
    with serve_http(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        process = run_script("firemlops", "detect", f"{url}/a.mp4", "--model", model)
    assert process.returncode == 0 and "alarm on 38 of 40 frames" in process.stdout


@pytest.mark.parametrize("payload", [None, b"not a JPEG"])
@pytest.mark.slow
@pytest.mark.server
def test_a_stream_without_decodable_frames_times_out(payload, monkeypatch):
    jpeg = cv2.imencode(".jpg", draw_frame())[1].tobytes()
    is_finished = False

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            parts = iter([jpeg] * 100)
            with suppress(ConnectionError):
                while not is_finished:
                    if (part := next(parts, payload)) is not jpeg:
                        time.sleep(0.02)
                    if part:
                        header = f"Content-Type: image/jpeg\r\nContent-Length: {len(part)}"
                        self.wfile.write(f"--frame\r\n{header}\r\n\r\n".encode() + part + b"\r\n")

    monkeypatch.setattr(video_module, "TIMEOUT_SECONDS", 2)
    with serve_http(Handler) as url:
        frames, error = decode_video(f"{url}/live?password=secret".replace("//", "//me:secret@"))
        is_finished = True
    assert len(frames) >= 99 and "unreadable after" in error and "me:secret" not in error
