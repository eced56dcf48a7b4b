"""Reads and writes the files that stages exchange."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from firemlops.data.catalog.records import Record, read_rows
from firemlops.workspace import Workspace


def read_split(workspace: Workspace, split: str) -> list[Record]:
    return read_rows(workspace.get_split_path(split), Record)


def read_curve(path: Path) -> list[dict[str, float]]:
    with path.open(newline="", encoding="utf-8") as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def write_curve(path: Path, columns: Sequence[str], points: Iterable[Mapping[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(points)
