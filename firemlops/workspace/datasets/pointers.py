"""Compares a source directory with its DVC pointer. git switches pointers, but not directories."""

import hashlib
import re
from pathlib import Path

from firemlops.core.files import read_json
from firemlops.core.yaml_files import read_yaml
from firemlops.data.catalog.records import MANIFEST
from firemlops.errors import UserError
from firemlops.workspace import Workspace
from firemlops.workspace.git import run_git

_CHECKOUT_HINT = "Run `dvc pull` or `dvc checkout`"
_IMPORT_NUMBER = re.compile(rb'"batch": ?[1-9]')


def get_pointer(directory: Path) -> Path:
    return directory.with_name(f"{directory.name}.dvc")


def get_untracked_marker(workspace: Workspace, name: str) -> Path:
    """The marker exists from the publication of a staged import until its `dvc add` ends."""
    return workspace.staging / f"{name}.untracked"


def list_source_directories(workspace: Workspace) -> list[Path]:
    """Return the directories of the current sources, whether or not they have been pulled."""
    tracked = (pointer.with_suffix("") for pointer in workspace.sources.glob("*.dvc"))
    present = (manifest.parent for manifest in workspace.sources.glob(f"[!.]*/{MANIFEST}"))
    return [path for path in sorted({*tracked, *present}) if not is_orphaned(workspace, path)]


def is_orphaned(workspace: Workspace, directory: Path) -> bool:
    """Whether `directory` has lost its pointer. A manifest written by hand never had one."""
    pointer, manifest = get_pointer(directory), directory / MANIFEST
    if pointer.exists() or not manifest.exists():
        return False
    return bool(
        _IMPORT_NUMBER.search(manifest.read_bytes())
        or run_git(workspace, "rev-list", "--all", "-1", "--", str(pointer), check=False)
    )


def is_stale(workspace: Workspace, directory: Path) -> bool:
    """Whether `directory` differs from the DVC version in its pointer.

    A manifest that DVC has never cached is an uncommitted edit, which `dvc repro` commits.
    """
    pointer, manifest = get_pointer(directory), directory / MANIFEST
    is_being_added = get_untracked_marker(workspace, directory.name).exists()
    if is_being_added or not (pointer.exists() and manifest.exists()):
        return False
    try:
        directory_md5 = str(read_yaml(pointer)["outs"][0]["md5"])
    except LookupError, TypeError:
        raise UserError(f"{pointer}: has no outs[0].md5. Restore it with git") from None
    manifest_md5 = hashlib.md5(manifest.read_bytes(), usedforsecurity=False).hexdigest()
    cache = workspace.root / ".dvc" / "cache"
    if _read_manifest_md5(cache, directory_md5) == manifest_md5:
        return False
    from dvc.config import Config  # slow to import, so only after the default cache

    cache = Path(Config(str(workspace.root / ".dvc"))["cache"].get("dir") or cache)
    is_cached = _get_cache_path(cache, manifest_md5).exists()
    return is_cached and _read_manifest_md5(cache, directory_md5) != manifest_md5


def require_pulled(directory: Path) -> None:
    """Without `directory`, training would use partial data and imports would reassign splits."""
    if get_pointer(directory).exists() and not any(directory.glob("*.jsonl")):
        raise UserError(f"{directory} is tracked by DVC but is not here. {_CHECKOUT_HINT}")


def require_checked_out(workspace: Workspace, directory: Path) -> None:
    require_pulled(directory)
    if is_stale(workspace, directory):
        raise UserError(f"{directory} holds another version than its .dvc file. {_CHECKOUT_HINT}")


def _get_cache_path(cache: Path, md5: str) -> Path:
    return cache / "files" / "md5" / md5[:2] / md5[2:]


def _read_manifest_md5(cache: Path, directory_md5: str) -> str | None:
    listing = _get_cache_path(cache, directory_md5)
    entries = read_json(listing) if listing.is_file() else []
    return next((entry["md5"] for entry in entries if entry["relpath"] == MANIFEST), None)
