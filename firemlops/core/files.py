"""Hashes, JSON files and atomic writes."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` by a rename, which leaves DVC's cache intact if `path` links into it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_file = path.with_name(f".{path.name}.{os.getpid()}.partial")
    temporary_file.write_bytes(content.encode() if isinstance(content, str) else content)
    temporary_file.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
