"""The PyAV adapter: decodes one video stream, and records which parts of it failed."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from ..core.environment import MAX_IMAGE_PIXELS, get_usable_core_count
from ..core.images import create_pixel_limit_error
from ..core.orientation import apply_orientation
from ..errors import UserError

# FFmpeg's messages can hold a password. At this level PyAV prints none, but counts the errors.
av.logging.set_level(av.logging.PANIC)

# UDP loses packets, and cameras' certificates are self-signed.
_STREAM_OPTIONS = {"rtsp_flags": "prefer_tcp", "tls_verify": "0"}
_DURATION_TOLERANCE_SECONDS = 1
# These decoders output nothing before a recovery point. Others predict from a blank frame.
_CODECS_WITH_RECOVERY_POINTS = ("h264", "hevc")
# From the signs of a display matrix's a, b, c and d to the EXIF orientation.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8,
}  # fmt: skip


class VideoDecoder:
    def __init__(
        self, container: InputContainer, stream: av.VideoStream, name: str, timeout_seconds: float
    ) -> None:
        self._container, self._stream, self._timeout_seconds = container, stream, timeout_seconds
        self._name, self._reformatter = name, VideoReformatter()
        self._deadline = math.inf
        # Either rate can be a multiple of the real one, such as the field rate.
        rates = [float(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate]
        self.fps = min(rates, default=1)
        self.duration_seconds = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg shortens the duration of a truncated AVI
            self.duration_seconds = stream.frames * float(stream.time_base)
        self._has_stated_duration = container.duration_estimation_method == "stream"
        self.failure_count, self.is_truncated = 0, False

    def close(self) -> None:
        self._container.close()

    def decode_frames(self) -> Iterator[tuple[av.VideoFrame, float | None, bool]]:
        """Yield each frame, its timestamp in seconds from the start, and whether it is damaged."""
        codec, time_base = self._stream.cctx, float(self._stream.time_base)
        start_timestamp = self._stream.start_time or 0
        is_first, is_damaged, buffered_count = True, False, 0
        for frame in self._decode_packets():
            if frame is None:
                self.failure_count += 1
                # A keyframe that is still in the reorder buffer precedes the failure.
                is_damaged, buffered_count = True, codec.reorder_depth
                continue
            lacks_reference = (
                is_first and not frame.key_frame and codec.name not in _CODECS_WITH_RECOVERY_POINTS
            )
            if frame.is_corrupt or frame.decode_error_flags or lacks_reference:
                self.failure_count += 1
                is_damaged = True
            elif frame.key_frame and buffered_count <= 0:
                is_damaged = False
            is_first, buffered_count = False, buffered_count - 1
            timestamp = frame.best_effort_timestamp
            seconds = None if timestamp is None else (timestamp - start_timestamp) * time_base
            yield frame, seconds, is_damaged

    def convert_to_bgr(self, frame: av.VideoFrame) -> np.ndarray:
        """Return the upright pixels."""
        try:
            bgr = self._reformatter.reformat(frame, format="bgr24", threads=1).to_ndarray()
        except av.FFmpegError as error:
            raise UserError(
                f"{self._name}: FFmpeg cannot convert its pixel format {frame.format.name} "
                f"and colour space {frame.colorspace} to RGB"
            ) from error
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return bgr
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        signs = np.sign((a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0))
        return apply_orientation(bgr, _ORIENTATIONS.get(tuple(signs.tolist()), 1))

    def _decode_packets(self) -> Iterator[av.VideoFrame | None]:
        """Yield the frames, and None for each failure."""
        initial_error_count = av.logging.get_last_error()[0]
        max_packet_pts = max_frame_pts = -math.inf
        # A stream, or a recording with no index, may start between keyframes and be undamaged.
        has_started = self._has_stated_duration
        self._deadline = time.monotonic() + self._timeout_seconds
        for packet in self._read_packets():
            if packet is None:
                yield None
                continue
            if packet.size and not packet.is_discard:
                max_packet_pts = max(max_packet_pts, packet.pts or 0)
            try:
                frames = self._stream.cctx.decode(packet)
            except av.FFmpegError:
                if has_started:
                    yield None
                continue
            for frame in frames:
                has_started, max_frame_pts = True, max(max_frame_pts, frame.pts or 0)
                yield frame
                self._deadline = time.monotonic() + self._timeout_seconds
        # PyAV discards an error that occurs while it drains the decoder's threads.
        if max_frame_pts < max_packet_pts and av.logging.get_last_error()[0] > initial_error_count:
            yield None

    def _read_packets(self) -> Iterator[av.Packet | None]:
        """Yield the video's packets, None for skipped data, and finally an empty packet."""
        container, previous_error_count = self._container, av.logging.get_last_error()[0]
        end_seconds, is_last_packet_partial = 0.0, False
        try:
            # Audio may outlast the video, and must not reset the timeout.
            for packet in container.demux():
                if time.monotonic() > self._deadline:
                    self.is_truncated = True
                    break
                # A demuxer skips data that it cannot parse, and only logs that it did.
                error_count, last_error = av.logging.get_last_error()
                is_new_error = error_count > previous_error_count
                if is_new_error and last_error and last_error[1] == container.format.name:
                    yield None
                previous_error_count = error_count
                if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    packet_end = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                    end_seconds = max(end_seconds, packet_end)
                if packet.size and packet.stream_index == self._stream.index:
                    is_last_packet_partial = packet.is_corrupt
                    yield packet
        except av.FFmpegError:
            self.is_truncated = True
        # Formats differ on whether the duration includes the start offset, so it is not added.
        end_seconds -= min(container.start_time or 0, 0) / av.time_base
        is_short = end_seconds + _DURATION_TOLERANCE_SECONDS + 1 / self.fps < self.duration_seconds
        self.is_truncated |= is_last_packet_partial or (is_short and self._has_stated_duration)
        yield av.Packet()


@contextmanager
def open_decoder(location: Path | str, name: str, timeout_seconds: float) -> Iterator[VideoDecoder]:
    is_file = isinstance(location, Path)
    # FFmpeg's own message is left out, since it quotes the URL.
    hint = "" if is_file else ", or the host does not respond"
    open_error = UserError(f"{name}: not a video that FFmpeg can read{hint}")
    pixel_limit = {"max_pixels": str(MAX_IMAGE_PIXELS)}
    try:
        container = av.open(
            # FFmpeg would read a relative name such as `cam:1.mp4` as a protocol.
            str(Path(location).absolute()) if is_file else str(location),
            "r",
            options=pixel_limit if is_file else pixel_limit | _STREAM_OPTIONS,
            timeout=timeout_seconds,
        )
    except av.FFmpegError:
        raise open_error from None
    with container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.cctx is None:
            raise open_error
        codec = stream.cctx
        if codec.width * codec.height > MAX_IMAGE_PIXELS:
            raise create_pixel_limit_error(name)
        codec.options = dict(pixel_limit)
        if codec.name == "mjpeg":  # it would return a half-decoded frame with no error flag
            codec.options["err_detect"] = "explode"
        if is_file:  # on a stream, each frame thread would delay every frame
            codec.thread_type, codec.thread_count = "AUTO", min(get_usable_core_count() + 1, 16)
        yield VideoDecoder(container, stream, name, math.inf if is_file else timeout_seconds)
