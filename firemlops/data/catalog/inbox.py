"""Buffers collected frames until import, since a nightly run locks the workspace for hours."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock

from firemlops.core.files import write_atomically
from firemlops.data.catalog.records import Row, read_rows, write_rows

COLLECTED_SOURCE = "collected"


class FrameMetadata(Row):
    """The JSON sidecar of a frame. It is written after the image, and marks it as complete."""

    format: Literal[1] = 1
    name: str
    camera: str | None = None
    sequence: str | None = None
    time: datetime | None = None
    seconds: float | None = None


class Inbox:
    def __init__(self, directory: Path) -> None:
        self.frames_directory, self._quota_directory = directory / "frames", directory / "days"
        self._lock = FileLock(directory / "lock")

    def read_todays_keys(self) -> set[str]:
        file = self._get_quota_file()
        return set(file.read_text().split()) if file.exists() else set()

    def add_frame(self, content: bytes, suffix: str, metadata: FrameMetadata, quota: int) -> bool:
        """Return False if all processes have saved `quota` frames today, or this one already."""
        key = hashlib.sha256(content).hexdigest()[:20]
        with self._lock:
            saved_keys = self.read_todays_keys()
            if len(saved_keys) >= quota or key in saved_keys:
                return False
            write_atomically(self._get_quota_file(), "\n".join([*saved_keys, key]))
        write_atomically(self.frames_directory / f"{key}{suffix}", content)
        write_rows(self.frames_directory / f"{key}{suffix}.json", [metadata])
        return True

    def list_pending_frames(self) -> dict[Path, FrameMetadata]:
        return {
            file.with_suffix(""): metadata
            for file in sorted(self.frames_directory.glob("[!.]*.json"))
            if file.with_suffix("").exists()
            for metadata in read_rows(file, FrameMetadata)
        }

    def discard_frame(self, image: Path) -> None:
        image.with_name(f"{image.name}.json").unlink()
        image.unlink()

    def _get_quota_file(self) -> Path:
        return self._quota_directory / f"{datetime.now(UTC):%Y-%m-%d}.txt"
