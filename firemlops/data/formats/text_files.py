"""Reads users' text files and tables, within a size limit."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from stat import S_ISREG
from typing import Any

from firemlops.errors import UserError

MAX_LABEL_BYTES = 8 * 2**20  # a file that describes one image
MAX_TABLE_BYTES = 2**30  # a file that describes a dataset
MAX_NESTING_DEPTH = 100  # of JSON, XML and a zip file's directories
_MAX_TITLE_LINES = 20
TableRow = tuple[str, dict[str, str]]  # its file and line, and its cells by column


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        status = path.stat()
        if not S_ISREG(status.st_mode):  # reading a pipe would block
            raise UserError(f"{path}: not a file")
        if status.st_size > max_bytes:
            raise UserError(f"{path}: over the limit of {max_bytes >> 20} MiB")
        with path.open("rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error


def read_text(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> str:
    with suppress(UnicodeDecodeError):
        # NUL characters indicate UTF-16 without a byte-order mark.
        if "\0" not in (text := read_bytes(path, max_bytes).decode("utf-8-sig")):
            return text
    raise UserError(f"{path}: not UTF-8 text; save it as UTF-8")


def read_list(path: Path) -> list[str]:
    return [line for line in map(str.strip, read_text(path, MAX_TABLE_BYTES).splitlines()) if line]


def read_table(path: Path, markers: Collection[str]) -> tuple[dict[str, str], Iterator[TableRow]]:
    """Return the columns and rows from the first line that names one of `markers`, if any.

    Column names lose their case, spaces and underscores, and map to their headings as written.
    A row with too many cells keeps only its first.
    """
    lines = io.StringIO(read_text(path, MAX_TABLE_BYTES), newline="")
    for number, line in enumerate(islice(lines, _MAX_TITLE_LINES), start=1):
        delimiter = max(",;\t|", key=line.count)
        headings = _split_headings(line, delimiter)
        columns = [re.sub(r"[\W_]", "", heading).casefold() for heading in headings]
        if set(columns) & set(markers):
            if repeated := [name for name, count in Counter(columns).items() if name and count > 1]:
                raise UserError(f"{path}: has two columns named '{repeated[0]}'")
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            rows = _iterate_rows(path, reader, number, columns)
            return dict(zip(columns, headings, strict=True)), rows
    return {}, iter(())


def _split_headings(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a title line need not be CSV
        return []
    return [cell.strip() for cell in cells]


def _iterate_rows(path: Path, reader: Any, offset: int, columns: list[str]) -> Iterator[TableRow]:
    def get_location() -> str:
        return f"{path}, line {offset + reader.line_num}"

    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                cells = cells[:1] if any(cells[len(columns) :]) else cells
                yield get_location(), dict(zip(columns, cells, strict=False))
    except csv.Error as error:
        raise UserError(f"{get_location()}: not valid CSV: {error}") from error
