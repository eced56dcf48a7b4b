"""Caches the champion and the last decision, so that `status` and `detect` run no MLflow or git."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from firemlops.core.files import compute_file_sha256, compute_json_digest, read_json, write_json
from firemlops.registry import embedded
from firemlops.registry.records import RecordStore, list_local_records
from firemlops.registry.versions import parse_decision
from firemlops.workspace import Workspace
from firemlops.workspace.git import get_tracking_ref, run_git

# A value, and the SHA-256 of each file that it depends on (None for an absent file).
type _Result = tuple[Any, dict[str, str | None]]
type _Query = Callable[[Workspace], _Result]


def has_registry(workspace: Workspace) -> bool:
    return bool(
        embedded.get_external_uri(workspace)
        or embedded.get_database_path(workspace).exists()
        or embedded.find_misplaced_database(workspace)
        or RecordStore(workspace).revisions
    )


def get_current_champion(workspace: Workspace) -> dict[str, Any] | None:
    """Read the alias alone, so that an unreadable history cannot stop a camera."""
    return _query_registry(workspace, "champion", _query_champion)


def get_registry_status(workspace: Workspace) -> dict[str, Any]:
    champion = get_current_champion(workspace)
    action, last_decision = _query_registry(workspace, "history", _query_history) or (None, None)
    return {"champion": champion and champion | {"action": action}, "last_decision": last_decision}


def cache_registry_status(workspace: Workspace) -> None:
    if not embedded.get_external_uri(workspace):
        get_registry_status(workspace)


def _query_registry(workspace: Workspace, name: str, query: _Query) -> Any:
    """Always query a server. Cache the embedded store's result until it or a record changes."""
    if not has_registry(workspace):
        return None
    if embedded.get_external_uri(workspace):
        return query(workspace)[0]
    database = embedded.get_database_path(workspace)
    hashes = _hash_files(sorted(database.parent.glob(f"{database.name}*")))
    remote = workspace.params.night.git_remote
    published = _query_cached(workspace, "published", remote, _query_published_records)
    key = [hashes, sorted({*published, *list_local_records(workspace)})]
    return _query_cached(workspace, name, key, query)


def _query_cached(workspace: Workspace, name: str, key: Any, query: _Query) -> Any:
    cache_file = workspace.state / "models" / f"{name}.json"
    digest = compute_json_digest([str(workspace.root), workspace.params.registry.name, key])
    with suppress(OSError, ValueError):
        entry = read_json(cache_file)
        if entry["key"] == digest and entry["files"] == _hash_files(map(Path, entry["files"])):
            return entry["value"]
    value, hashes = query(workspace)
    with suppress(OSError):  # a full disk must not stop a camera
        write_json(cache_file, {"key": digest, "files": hashes, "value": value})
    return value


def _hash_files(files: Iterable[Path]) -> dict[str, str | None]:
    return {str(file): compute_file_sha256(file) if file.is_file() else None for file in files}


def _query_published_records(workspace: Workspace) -> _Result:
    """Depend on the files that store the current branch and its remote-tracking ref."""
    directories = run_git(workspace, "rev-parse", "--git-dir", "--git-common-dir", check=False)
    ref = get_tracking_ref(workspace, workspace.params.night.git_remote)
    names = ("HEAD", "packed-refs", "reftable/tables.list", ref or "HEAD")
    paths = [workspace.root / path for path in directories.splitlines() or [".git"]]
    hashes = _hash_files(path / name for path in paths for name in names)  # before the listing
    return RecordStore(workspace).published, hashes


def _query_champion(workspace: Workspace) -> _Result:
    from firemlops.registry.store import open_registry

    with open_registry(workspace, needs_history=False) as registry:
        if not (champion := registry.get_champion()):
            return None, {}
        path = str(registry.get_onnx_path(champion))
    return {"version": champion.number, "onnx": path}, {path: champion.onnx_sha256}


def _query_history(workspace: Workspace) -> _Result:
    """Return the action of the last alias change, and the newest version's gate decision."""
    from firemlops.registry.history import list_alias_changes
    from firemlops.registry.store import open_registry

    with open_registry(workspace) as registry:
        changes, latest = list_alias_changes(registry), registry.list_versions(1)
    # A clone has a record, but no version, of a candidate that another clone rejected.
    tags = {r.number: r.tags for r in RecordStore(workspace).read_versions().values()}
    tags |= {version.number: dict(version.tags) for version in latest}
    summary, fields = None, {"decision", "reasons", "time"}
    if tags and (decision := parse_decision(tags[max(tags)])):
        summary = {"version": max(tags), **decision.model_dump(include=fields)}
    return [changes[-1].action if changes else None, summary], {}
