"""Finds the source that a dataset is imported to, and stores the options that it is read with."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Literal

from firemlops.data.catalog.inbox import COLLECTED_SOURCE
from firemlops.data.catalog.records import Record, Row, read_rows
from firemlops.data.importing.box_placement import LabelFrame
from firemlops.data.importing.samples import ScanOptions
from firemlops.errors import UserError

SETTINGS_FILE = "source.json"
_MAX_NAME_GAP = 1000
_FLAGS = {
    "class_names": "--classes",
    "only": "--only",
    "format": "--format",
    "label_frame": "--label-frame",
    "pattern": "--pattern",
}


class DatasetOptions(Row):
    """The fields of `ScanOptions` that the next import of the same path reuses."""

    class_names: tuple[str, ...] | None = None
    renames: dict[str, str] = {}  # noqa: RUF012  # pydantic copies it
    only: tuple[str, ...] | None = None
    format: str | None = None
    label_frame: LabelFrame | None = None
    pattern: str | None = None


class SourceSettings(Row):
    format: Literal[1] = 1
    only: tuple[str, ...] | None = None  # the latest --only, which limits the source's other paths
    datasets: dict[str, DatasetOptions] = {}  # noqa: RUF012  # by `hash_location`
    # By hash, the images that another source already had. They move here if that one is removed.
    duplicates: dict[str, Record] = {}  # noqa: RUF012


def hash_location(path: Path) -> str:
    """Return a digest of `path`, so that a user's directory names do not reach the DVC remote."""
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:20]


def read_settings(directory: Path) -> SourceSettings | None:
    file = directory / SETTINGS_FILE
    return next(iter(read_rows(file, SourceSettings)), None) if file.exists() else None


def infer_settings(records: Sequence[Record]) -> SourceSettings:
    """Without a settings file, `only` is the intersection over the labelled `records`."""
    labelled = [set(record.only or ()) for record in records if record.boxes is not None]
    common_classes = set.intersection(*labelled) if labelled else set()
    return SourceSettings(only=tuple(sorted(common_classes)) or None)


def merge_options(
    settings: SourceSettings, location: str, requested: ScanOptions, classes: Sequence[str]
) -> tuple[ScanOptions, SourceSettings, list[str]]:
    """Return the options to scan with, the settings to store, and the flags that were reused."""
    saved = settings.datasets.get(location, DatasetOptions())
    current = {name.casefold() for name in classes}
    only = tuple(name for name in saved.only or () if name.casefold() in current)
    saved = saved.model_copy(update={"only": only or None})
    reused = {
        field: value
        for field in _FLAGS
        if getattr(requested, field) is None and (value := getattr(saved, field))
    }
    overridden = {old.casefold() for old in requested.renames}
    renames = {old: new for old, new in saved.renames.items() if old.casefold() not in overridden}
    options = replace(requested, **reused, previous_renames=renames, previous_only=settings.only)

    flags = [
        f"{_FLAGS[field]} {shlex.quote(value if isinstance(value, str) else ','.join(value))}"
        for field, value in reused.items()
    ]
    flags += [f"--map {shlex.quote(f'{old}={new}')}" for old, new in renames.items()]
    fields = {field: getattr(options, field) for field in _FLAGS}
    dataset = DatasetOptions(**fields, renames={**renames, **requested.renames})
    updated = SourceSettings(
        only=tuple(requested.only) if requested.only else settings.only,
        datasets=settings.datasets | {location: dataset},
        duplicates=settings.duplicates,
    )
    return options, updated, flags


def sanitize_source_name(text: str) -> str:
    name = re.sub(r"[^\w-]+", "-", text).strip("-")[:100]
    if not name:
        raise UserError(f"'{text}' cannot name a source. Add --name with letters or digits")
    return name


def list_default_names(path: Path, existing: Mapping[str, Path]) -> list[str]:
    """Return the default source of an earlier import of `path`, or else an unused name.

    Sources without a settings file may be from `path` too, so their names precede the unused one.
    """
    location, unverified, unused = hash_location(path), [], []
    for index, name in enumerate(_generate_names(path)):
        if name not in existing:
            unused += [name] if name != COLLECTED_SOURCE else []
        elif (settings := read_settings(existing[name])) is None:
            unverified.append(name)
        elif location in settings.datasets:
            return [name]
        # A removal leaves a gap, so the search continues past the first unused name.
        if index > len(existing) + _MAX_NAME_GAP:
            break
    return [*unverified, unused[0]]


def _generate_names(path: Path) -> Iterator[str]:
    """Yield `dataset`, `vendor-dataset`, `vendor-dataset-2` and so on, for `vendor/dataset`."""
    resolved = path.resolve()
    yield (name := sanitize_source_name(resolved.name if path.is_dir() else path.stem))
    yield (name := sanitize_source_name(f"{resolved.parent.name[:40]}-{name[:50]}"))
    yield from (f"{name}-{number}" for number in count(2))


def is_same_dataset(stored: Sequence[Record], scanned: Sequence[Record]) -> bool:
    """Whether `scanned` has most of the `stored` images, under the same file names."""
    keys = {(record.name, record.get_content_key()) for record in scanned}
    return 2 * sum((r.name, r.get_content_key()) in keys for r in stored) > len(stored)
