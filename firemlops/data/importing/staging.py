"""Writes a source's new files to a staging directory, then moves them into the source."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from firemlops.core.parallel import map_chunks
from firemlops.data.catalog.records import MANIFEST, Record, write_rows
from firemlops.data.importing.source_settings import SETTINGS_FILE, SourceSettings
from firemlops.errors import UserError


def stage_source(
    staged: Path, kept: Sequence[Record], added: Sequence[Record], settings: SourceSettings | None
) -> None:
    """`staged` has the source's name. The manifest is written last, and marks it as complete."""
    (staged / "images").mkdir(parents=True)

    def copy_image(record: Record) -> Record:
        original = Path(record.path)
        content = original.read_bytes()
        if hashlib.sha256(content).hexdigest() != record.sha256:
            raise UserError(f"{original}: changed during the import; nothing was added")
        path = f"images/{record.sha256[:20]}{original.suffix.lower()}"
        (staged / path).write_bytes(content)
        return record.model_copy(update={"path": f"data/sources/{staged.name}/{path}"})

    chunks = map_chunks(lambda chunk: [copy_image(record) for record in chunk], added, 64)
    records = [*kept, *(record for chunk in chunks for record in chunk)]
    if settings:
        write_rows(staged / SETTINGS_FILE, [settings])
    write_rows(staged / MANIFEST, sorted(records, key=lambda r: (r.name, r.sha256)))


def publish_source(staged: Path, directory: Path) -> None:
    """Move the complete `staged` into `directory`. Repeating an interrupted call completes it."""
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(directory)
        return
    images = directory / "images"
    shutil.copytree(staged / "images", images, copy_function=os.replace, dirs_exist_ok=True)
    if (staged / SETTINGS_FILE).exists():
        (staged / SETTINGS_FILE).replace(directory / SETTINGS_FILE)
    (staged / MANIFEST).replace(directory / MANIFEST)  # last, since it commits the import
