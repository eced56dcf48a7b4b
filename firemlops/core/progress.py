"""Reports a pipeline run's steps to its display, from this process or from a stage's.

The display names a file in an environment variable, and each event is one JSON line in it.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict, Unpack

EVENTS_VARIABLE = "FIREMLOPS_PROGRESS_FILE"


class ProgressEvent(TypedDict, total=False):
    started: str  # a step's title
    finished: str
    fraction: float  # of the current step
    detail: str


def report_progress(**event: Unpack[ProgressEvent]) -> None:
    if path := os.environ.get(EVENTS_VARIABLE):
        # A lost event must not stop training.
        with suppress(OSError), Path(path).open("a") as file:
            file.write(json.dumps(event) + "\n")


@contextmanager
def report_step(title: str) -> Iterator[None]:
    report_progress(started=title)
    yield
    report_progress(finished=title)
