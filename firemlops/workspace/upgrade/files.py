"""Merges the installed templates into the files of a directory."""

import codecs
from dataclasses import dataclass, field
from datetime import UTC, datetime
from difflib import unified_diff
from functools import partial
from pathlib import Path
from typing import Literal

from firemlops.core.files import write_atomically
from firemlops.workspace import Workspace
from firemlops.workspace.templates import (
    REQUIRED_FILES,
    UPGRADED_FILES,
    decode_lines,
    find_base_template,
    read_template,
)
from firemlops.workspace.upgrade.merge import DroppedEdit, merge_lines
from firemlops.workspace.upgrade.validation import find_problem, find_removed_outputs


@dataclass(frozen=True)
class Change:
    kind: Literal["file", "deployment"]
    name: str
    diff: str
    backup: str | None = None
    dropped_edits: list[DroppedEdit] = field(default_factory=list)


def format_diff(name: str, before: list[str], after: list[str]) -> str:
    return "\n".join(unified_diff(before, after, f"a/{name}", f"b/{name}", lineterm=""))


def merge_file(directory: Path, name: str, original: bytes) -> tuple[bytes, list[DroppedEdit]]:
    """Return `original` with the template's changes, in its own BOM and line endings."""
    local, template = decode_lines(original), read_template(name)
    base = find_base_template(directory, name, local)
    if template in (base, local) or (base and not local and name not in REQUIRED_FILES):
        return original, []
    validate = partial(find_problem, name, removed_outputs=find_removed_outputs(base, template))
    lines, dropped_edits = merge_lines(base, local or base, template, validate)
    newline = "\r\n" if b"\r\n" in original else "\n"
    content = "".join(line + newline for line in lines).encode(errors="surrogateescape")
    return codecs.BOM_UTF8 * original.startswith(codecs.BOM_UTF8) + content, dropped_edits


def read_if_exists(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def upgrade_files(workspace: Workspace) -> list[Change]:
    """Back up each outdated file of the working tree, then replace it."""
    backup_root, changes = workspace.state / "upgrades", []
    timestamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    for name in UPGRADED_FILES:
        original = current = read_if_exists(path := workspace.root / name)
        backup = backup_root / timestamp / name
        # An interrupted upgrade has replaced the file, but not the lock that names its base.
        for previous in sorted(backup_root.glob(f"*/{name}"))[-1:]:
            if _is_merge_result(workspace.root, name, previous.read_bytes(), current):
                backup, original = previous, previous.read_bytes()
        content, dropped_edits = merge_file(workspace.root, name, original)
        if content == original:
            continue
        write_atomically(backup, original)
        mode = path.stat().st_mode if path.exists() else None
        write_atomically(path, content)
        if mode:
            path.chmod(mode)
        diff = format_diff(name, decode_lines(original), decode_lines(content))
        changes.append(Change("file", name, diff, str(backup), dropped_edits))
    return changes


def _is_merge_result(directory: Path, name: str, original: bytes, current: bytes) -> bool:
    is_upgrade_pending = find_base_template(directory, name, []) != read_template(name)
    return is_upgrade_pending and merge_file(directory, name, original)[0] == current
