"""Parses an image's camera, sequence and time from its name, a path pattern or a table."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, FiniteFloat, Json, ValidationError

from firemlops.data.formats.dataset_index import DatasetIndex, ImageNotFoundError, parse_split_name
from firemlops.data.formats.text_files import read_table
from firemlops.errors import UserError

CaptureMetadata = dict[str, Any]  # values for a record's fields
CAPTURE_FIELDS = ("camera", "sequence", "time", "tag")
_FIELD_LIST = ", ".join(CAPTURE_FIELDS)
_FILE_COLUMNS = ("filename", "file", "image", "path")
_COLUMNS = {name: name for name in CAPTURE_FIELDS} | {
    "view": "camera",
    "video": "sequence",
    "timestamp": "time",
    "labelledclasses": "only",
}
# An image entry with these keys, or a table with these columns, was written by `export`.
EXPORT_KEYS = {"source", "source_path", "group"}
_EXPORT_COLUMNS = {key.replace("_", "") for key in EXPORT_KEYS}
_VIDEO_FRAME = re.compile(r"(.+[._](?:mp4|mov|avi|mkv|webm))[-_]\d+", re.IGNORECASE)
_FRAME_NUMBER = re.compile(r"(?<![a-z])frame[-_ ]?(?:no)?[-_ ]?\d+", re.IGNORECASE)


class ExportedMetadata(BaseModel):
    """The fields of a record that `export` writes beside its labels, and `import` reads back."""

    group: str
    camera: str | None = None
    sequence: str | None = None
    time: datetime | None = None
    seconds: FiniteFloat | None = None
    tag: str | None = None
    metadata: dict[str, str] | Json[dict[str, str]] | None = None  # a table's cell holds JSON


def parse_exported_metadata(entry: Mapping[str, Any]) -> CaptureMetadata:
    try:
        parsed = ExportedMetadata.model_validate({k: v for k, v in entry.items() if v != ""})
    except ValidationError as error:
        detail = error.errors()[0]
        raise ValueError(f"{detail['loc'][0]}: {detail['msg']}") from None
    fields = {field: value for field, value in parsed if value is not None}
    return fields | {"metadata": tuple(sorted((parsed.metadata or {}).items()))}


def is_exported(fields: CaptureMetadata) -> bool:
    return "group" in fields


def parse_original_name(name: str) -> str | None:
    """Roboflow names each augmented copy of an image `<original>.rf.<hash>`."""
    original, is_copy, _ = name.rpartition("/")[2].partition(".rf.")
    return original if is_copy else None


def parse_sequence_name(name: str) -> str | None:
    """Return the video's name from `yard_mp4-12`, `yard_frame12` or `yard/frame12`."""
    directory, _, file = name.rpartition("/")
    stem = re.sub(r"(_(jpe?g|png))+$", "", parse_original_name(file) or file.rpartition(".")[0])
    if match := _VIDEO_FRAME.match(stem):
        return match[1]
    remainder, is_frame = _FRAME_NUMBER.subn("", stem)
    if not is_frame:
        return None
    parts = [p for p in directory.split("/") if not parse_split_name(p) and p != "images"]
    return remainder.strip("-_ .") or "/".join(parts) or None


class PathPattern:
    """Matches the end of a path to `{camera}/{sequence}/*`, `*_{time:%Y%m%d}.jpg` or similar."""

    def __init__(self, text: str) -> None:
        self._time_format = ""
        expression, seen_fields = "", set()
        for token in re.split(r"(\{[^{}]*\}|\*)", text):
            field, _, time_format = token[1:-1].partition(":")
            if not token.startswith("{"):
                expression += "[^/]*" if token == "*" else re.escape(token)
            elif field not in CAPTURE_FIELDS or field in seen_fields:
                raise UserError(f"--pattern: {token} must be one of {_FIELD_LIST}, each once")
            else:
                seen_fields.add(field)
                self._time_format = time_format or self._time_format
                field_regex = re.sub("%.", "[^/]+?", re.escape(time_format)) or "[^/]+?"
                expression += f"(?P<{field}>{field_regex})"
        if not seen_fields:
            raise UserError("--pattern names no field. Write it like '{camera}/{sequence}/*'")
        self._expression = re.compile(f"(?:^|/){expression}$", re.IGNORECASE)

    def parse_path(self, name: str) -> CaptureMetadata:
        stem = name.removesuffix(PurePosixPath(name).suffix)
        match = self._expression.search(stem) or self._expression.search(name)
        if not match:
            raise UserError(f"{name}: does not match --pattern")
        return _parse_fields(match.groupdict(), name, self._time_format)


def read_metadata_table(
    file: Path, index: DatasetIndex, required: bool
) -> dict[Path, CaptureMetadata]:
    """Rows for missing files are skipped, since one table often covers several datasets."""
    columns, rows = read_table(file, _FILE_COLUMNS)
    file_column = next((name for name in _FILE_COLUMNS if name in columns), None)
    if not file_column or len(columns) < 2:
        if not required:
            return {}
        raise UserError(f"{file}: needs a file_name column, and another such as {_FIELD_LIST}")
    by_image: dict[Path, CaptureMetadata] = {}
    other_columns = [name for name in columns if name and name not in (file_column, *_COLUMNS)]
    for location, row in rows:
        if len(row) == 1:
            raise UserError(f"{location}: expected one value for each column")
        try:
            image = index.find_image(row.get(file_column, ""), file)
            fields = _parse_fields({_COLUMNS[c]: row[c] for c in row if c in _COLUMNS}, location)
            if columns.keys() >= _EXPORT_COLUMNS:
                fields |= parse_exported_metadata(row)
            elif cells := [(columns[name], row[name]) for name in other_columns if row.get(name)]:
                fields["metadata"] = tuple(sorted(cells))
        except ImageNotFoundError:
            continue
        except ValueError as error:
            raise UserError(f"{location}: {error}") from error
        first = by_image.setdefault(image, fields)
        if first | {"metadata": ()} != fields | {"metadata": ()}:
            raise UserError(f"{location}: conflicts with an earlier row for {image.name}")
    if required and not by_image:
        raise UserError(f"{file}: names none of the files in {index.root}")
    return by_image


def _parse_fields(texts: dict[str, str], location: str, time_format: str = "") -> CaptureMetadata:
    fields: CaptureMetadata = {field: text for field, text in texts.items() if text}
    if "only" in fields:
        fields["only"] = tuple(name.strip() for name in fields["only"].split("+"))
    if text := fields.get("time"):
        try:
            if time_format:
                fields["time"] = datetime.strptime(text, time_format)
            elif re.fullmatch(r"\d{9,10}(\.\d+)?", text):
                fields["time"] = datetime.fromtimestamp(float(text), UTC)
            else:
                fields["time"] = datetime.fromisoformat(text)
        except ValueError:
            expected = time_format or "ISO 8601 or Unix seconds"
            raise UserError(f"{location}: the time '{text}' is not {expected}") from None
    return fields
