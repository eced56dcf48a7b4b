"""Processes each input source in turn, and passes every frame's report to the sinks."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

from tqdm import tqdm

from ..errors import UserError
from .annotation import open_annotation_writer
from .frame_processor import FrameProcessor, FrameReport
from .input_sources import InputSource, open_playback


def process_sources(
    sources: Sequence[InputSource],
    processor: FrameProcessor,
    every_seconds: float,
    annotation_directory: Path | None,
    sinks: Sequence[Callable[[FrameReport], None]],
    on_error: Callable[[str, InputSource], None],
    log_message: Callable[[str], None],
) -> None:
    def emit_reports(source: InputSource, reports: Iterable[FrameReport], fps: float = 0) -> None:
        writer = annotation_directory and open_annotation_writer(annotation_directory, source, fps)
        with writer or nullcontext() as write_annotation:
            for report in reports:
                for sink in filter(None, (*sinks, write_annotation)):
                    sink(report)
                progress.update()

    image_reports = processor.process_images([source for source in sources if source.is_image])
    with tqdm(total=len(sources), unit="frame", leave=False, disable=None, delay=1) as progress:
        for source in sources:
            try:
                if not source.is_image:
                    with open_playback(source, every_seconds, log_message) as video:
                        # A video's length is known only once it is open, and a stream has none.
                        frame_count, total = video.frame_count, progress.total
                        progress.total = frame_count and total and total + frame_count - 1
                        emit_reports(source, processor.process_video(source, video), video.fps)
                elif isinstance(report := next(image_reports), str):
                    on_error(report, source)
                else:
                    emit_reports(source, [report])
            except UserError as error:  # a damaged file must not hide a fire in the next one
                on_error(str(error), source)
