"""Unpacks a zip file, after checking its table of contents against the limits."""

import zipfile
import zlib
from pathlib import Path

from firemlops.data.formats.text_files import MAX_NESTING_DEPTH
from firemlops.errors import UserError

MAX_UNPACKED_BYTES = 200 * 2**30
MAX_ENTRIES = 2_000_000
# JPEGs barely compress, and labels about tenfold. Small archives of blank files are exempt.
MAX_RATIO, _RATIO_FROM_BYTES = 100, 256 * 2**20


def unpack_archive(file: Path, output_directory: Path) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            _check_entries(file, entries)
            for entry in entries:
                if not entry.filename.startswith("__MACOSX/"):
                    archive.extract(entry, output_directory)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise UserError(f"{file}: cannot be unpacked: {error}") from error
    except OSError as error:
        raise UserError(f"{file}: cannot be unpacked: {error.strerror or error}") from error


def _check_entries(file: Path, entries: list[zipfile.ZipInfo]) -> None:
    size = sum(entry.file_size for entry in entries)
    if len(entries) > MAX_ENTRIES:
        raise UserError(f"{file}: over the limit of {MAX_ENTRIES:,} entries")
    if size > MAX_UNPACKED_BYTES:
        raise UserError(f"{file}: over the limit of {MAX_UNPACKED_BYTES >> 30} GiB unpacked")
    if size > max(_RATIO_FROM_BYTES, MAX_RATIO * file.stat().st_size):
        raise UserError(f"{file}: over the limit of {MAX_RATIO} times its own size unpacked")
    for entry in entries:
        entry.filename = entry.filename.replace("\\", "/")  # as some Windows tools write them
        if entry.filename.count("/") > MAX_NESTING_DEPTH:
            raise UserError(f"{file}: over the limit of {MAX_NESTING_DEPTH} levels of directories")
        if entry.filename.startswith("/") or ".." in entry.filename.split("/"):
            raise UserError(f"{file}: the entry '{entry.filename}' leads outside the archive")
