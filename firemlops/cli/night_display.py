"""Shows one line for each step of a night, and sends all other output to the night's log."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import BinaryIO, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from firemlops.cli.output import escape_control_characters, log_message
from firemlops.core.progress import EVENTS_VARIABLE, ProgressEvent

_KEPT_LOG_COUNT = 30
_POLL_SECONDS = 0.1
_TITLE_WIDTH = 20


class _StepDisplay:
    """A step that starts within another replaces it, as a stage replaces the task that runs DVC."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.bar = Progress(
            SpinnerColumn(),
            TextColumn(f"{{task.description:{_TITLE_WIDTH}}}", markup=False),
            TimeElapsedColumn(),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self.title, self.detail, self.start_time = "", "", 0.0

    def handle_event(self, event: ProgressEvent) -> None:
        if "started" in event:
            self._clear_bar()
            self.title, self.detail, self.start_time = event["started"], "", time.monotonic()
            self.bar.add_task(self.title, total=None, detail="")
        if event.get("finished", self.title) != self.title:
            return
        self.detail = escape_control_characters(event.get("detail", self.detail))
        for task_id in self.bar.task_ids:
            self.bar.update(task_id, detail=self.detail)
            if "fraction" in event:
                self.bar.update(task_id, total=1, completed=event["fraction"])
        if "finished" in event:
            # A step with nothing to do, such as a pull without a remote, leaves no line.
            if not self.detail and time.monotonic() - self.start_time < 1:
                self.title = ""
            self.end_step("✓")

    def end_step(self, symbol: str) -> None:
        self._clear_bar()
        if self.title:
            minutes, seconds = divmod(round(time.monotonic() - self.start_time), 60)
            line = f"{symbol} {self.title:{_TITLE_WIDTH}} {minutes:3}:{seconds:02}  {self.detail}"
            self.console.print(line.rstrip())
        self.title = ""

    def _clear_bar(self) -> None:
        for task_id in self.bar.task_ids:
            self.bar.remove_task(task_id)


@contextmanager
def display_run(log_directory: Path, verbose: bool) -> Iterator[Path]:
    """Yield the log's path. With `verbose`, the log is shown too."""
    log_path = _create_log(log_directory)
    try:
        with ExitStack() as stack:
            terminal = stack.enter_context(_redirect_output(log_path))
            events = stack.enter_context(tempfile.NamedTemporaryFile("rb", prefix="firemlops-"))
            os.environ[EVENTS_VARIABLE] = events.name
            stack.callback(os.environ.pop, EVENTS_VARIABLE)
            log = stack.enter_context(log_path.open("rb")) if verbose else None
            stopped = Event()
            executor = stack.enter_context(ThreadPoolExecutor(1))
            executor.submit(_follow_files, terminal, events.file, log, stopped)  # type: ignore[arg-type]
            stack.callback(stopped.set)
            yield log_path
    except BaseException:
        if log_path.stat().st_size:
            log_message(f"Log: {log_path}")
        raise


def _create_log(log_directory: Path) -> Path:
    log_directory.mkdir(parents=True, exist_ok=True)
    for old_log in sorted(log_directory.glob("night-*.log"))[: 1 - _KEPT_LOG_COUNT]:
        old_log.unlink(missing_ok=True)
    return log_directory / f"night-{datetime.now(UTC):%Y%m%dT%H%M%S}.log"


@contextmanager
def _redirect_output(log_path: Path) -> Iterator[TextIO]:
    """Redirect the file descriptors, which child processes inherit. Yield the original stderr."""
    with ExitStack() as stack, log_path.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            duplicate = os.fdopen(os.dup(stream.fileno()), "w", errors="replace")
            original = stack.enter_context(duplicate)
            stack.callback(os.dup2, original.fileno(), stream.fileno())
            stack.callback(stream.flush)
            os.dup2(log.fileno(), stream.fileno())
        yield original


def _follow_files(terminal: TextIO, events: BinaryIO, log: BinaryIO | None, stopped: Event) -> None:
    console = Console(file=terminal, markup=False, emoji=False, highlight=False, soft_wrap=True)
    display, is_stopped = _StepDisplay(console), False
    with display.bar:
        while not is_stopped:
            is_stopped = stopped.wait(_POLL_SECONDS)
            for line in _read_complete_lines(log) if log else ():
                console.print(escape_control_characters(line))
            for line in _read_complete_lines(events):
                display.handle_event(json.loads(line))
        display.end_step("✗")


def _read_complete_lines(file: BinaryIO) -> list[str]:
    complete, _, partial = file.read().rpartition(b"\n")
    file.seek(-len(partial), os.SEEK_CUR)
    return complete.decode(errors="replace").splitlines()
