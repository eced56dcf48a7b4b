"""Prints the results of `detect` frame by frame, so that memory use does not grow with a video."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from firemlops.cli.options import invocation
from firemlops.cli.output import log_message, print_result_line
from firemlops.errors import UserError
from firemlops.inference.alarm import Event
from firemlops.inference.frame_processor import FrameReport
from firemlops.inference.input_sources import InputSource

if TYPE_CHECKING:
    from firemlops.workspace import Workspace


class DetectionPrinter:
    def __init__(self, as_lines: bool) -> None:
        self._json_stream, self._is_document = invocation.json_stream, not as_lines
        self._separator = ""
        self._events: list[tuple[str, Event]] = []
        self._previous: FrameReport | None = None  # it and the counts are of the current video
        self._frame_count = self._alarm_count = self._detection_count = 0
        self.errors: list[str] = []
        self.extra_keys: dict[str, Any] = {}

    def __enter__(self) -> Self:
        if self._json_stream and self._is_document:
            self._json_stream.write('{"frames": [')
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        """Complete the JSON document, also after an error or an interrupt."""
        if isinstance(error, UserError | OSError):
            self._print_video_summary(is_complete=False)
            self.add_error(str(error))
        if not self._json_stream:
            self._print_video_summary()
        elif self._is_document:
            events = [{"source": source, **vars(event)} for source, event in self._events]
            trailer = json.dumps({"events": events, "errors": self.errors} | self.extra_keys)
            print(f"], {trailer[1:]}", file=self._json_stream, flush=True)
        return isinstance(error, UserError | OSError)

    def add_report(self, report: FrameReport) -> None:
        document, event = report.to_document(), report.result.event
        starts_event = event is not None and not (self._events and self._events[-1][1] is event)
        if event and starts_event:
            self._events.append((report.source.name, event))
        if not self._json_stream:
            self._print_text(report, document, starts_event)
        elif self._is_document:
            self._json_stream.write(self._separator + json.dumps(document))
            self._separator = ", "
        else:
            print(json.dumps(document), file=self._json_stream, flush=True)

    def add_error(self, message: str, source: InputSource | None = None) -> None:
        """Report an error, which ended `source` if that is given."""
        if self._previous and self._previous.source == source:
            self._print_video_summary(is_complete=False)
        self.errors.append(message)
        log_message(f"Error: {message}")

    def _print_text(self, report: FrameReport, document: dict, starts_event: bool) -> None:
        name, result = report.source.name, report.result
        if self._previous and self._previous.source != report.source:
            self._print_video_summary()
        boxes = ", ".join(
            "{label} {score:.2f} at {xyxy}".format(**box) + " (safe zone)" * box["suppressed"]
            for box in document["detections"]
        )
        if report.source.is_image:
            print_result_line(f"{name}: {'ALARM' if result.alarm else 'clear'} {boxes}".rstrip(" "))
            return
        timestamp = document.get("time") or f"{report.frame.seconds:.1f} s"
        if starts_event:
            print_result_line(f"{name}: ALARM at {timestamp}, event {document['event']}: {boxes}")
        elif self._previous and (event := self._previous.result.event) and not result.event:
            print_result_line(f"{name}: event {event.number} is over at {timestamp}")
        self._previous = report
        self._frame_count += 1
        self._alarm_count += result.alarm
        self._detection_count += not result.suppressed.all()

    def _print_video_summary(self, is_complete: bool = True) -> None:
        if not (last := self._previous):
            return
        frames = f"{self._frame_count} frames"
        if self._alarm_count:
            summary = f"alarm on {self._alarm_count} of {frames}"
        elif self._detection_count:
            status = "UNCONFIRMED at the end" if last.result.is_unconfirmed else "no alarm"
            summary = f"{status}, with detections on {self._detection_count} of {frames}"
        else:
            summary = f"{'clear' if is_complete else 'incomplete, with no detections'} in {frames}"
        print_result_line(f"{last.source.name}: {summary}")
        self._previous, self._frame_count, self._alarm_count, self._detection_count = None, 0, 0, 0


@contextmanager
def open_frame_collector(
    workspace: Workspace, quota: int, printer: DetectionPrinter
) -> Iterator[Callable[[FrameReport], None]]:
    from firemlops.curation.frame_collector import FrameCollector
    from firemlops.data.catalog.inbox import COLLECTED_SOURCE, Inbox
    from firemlops.workspace.datasets.inbox_import import import_inbox

    collector = FrameCollector(Inbox(workspace.inbox), quota)

    def collect_frame(report: FrameReport) -> None:
        try:
            collector.collect_frame(report)
        except OSError as error:  # a full disk must not stop detection
            message = f"frames are not being collected: {error.strerror}"
            if message not in printer.errors:
                printer.add_error(message)

    try:
        yield collect_frame
    finally:
        printer.extra_keys["collected"] = collector.saved_count
        quota_notice = f" Today's --quota of {quota} is used up." if collector.is_full else ""
        log_message(f"Saved {collector.saved_count} frames for the pool.{quota_notice}")
    # After Ctrl-C this is not reached, and the next nightly run imports the frames.
    try:
        with workspace.acquire_writer_lock():
            log_message(f"{import_inbox(workspace)} are new in the source '{COLLECTED_SOURCE}'.")
    except UserError as error:
        log_message(f"The next nightly run will import them: {error}")
