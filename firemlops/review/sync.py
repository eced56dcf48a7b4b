"""Opens a workspace's review queue, and syncs its reviews to data/verdicts."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from firemlops.core.files import compute_json_digest, read_json, write_json
from firemlops.data.catalog import verdicts
from firemlops.data.catalog.builder import DataSnapshot
from firemlops.data.catalog.records import read_rows
from firemlops.errors import TransientError, UserError
from firemlops.registry.records import get_workspace_id
from firemlops.review.mongod import run_mongod
from firemlops.workspace import Workspace, versioning
from firemlops.workspace.datasets.snapshot import load_snapshot

if TYPE_CHECKING:
    from firemlops.review.queue import ReviewQueue

_DATABASE_VARIABLE = "FIFTYONE_DATABASE_URI"


def read_queue_summary(workspace: Workspace) -> dict[str, Any]:
    """Return the summary from when the queue was last open, so that `status` needs no database."""
    path = workspace.state / "review" / "summary.json"
    return read_json(path) if path.exists() else {}


def update_summary(workspace: Workspace, **changes: Any) -> None:
    write_json(workspace.state / "review" / "summary.json", read_queue_summary(workspace) | changes)


@contextmanager
def open_queue(workspace: Workspace, snapshot: DataSnapshot | None = None) -> Iterator[ReviewQueue]:
    """Yield the queue, reconciled with `snapshot`, which defaults to the current data."""
    snapshot = snapshot or load_snapshot(workspace)  # fails if the verdicts have not been pulled
    owner = get_workspace_id(workspace) if os.environ.get(_DATABASE_VARIABLE) else None
    with _open_database(workspace) as uri, connect_fiftyone(uri):
        from firemlops.review.queue import ReviewQueue

        queue = ReviewQueue(_get_queue_name(workspace), workspace, snapshot, owner)
        reconcile_queue(queue, snapshot)
        update_summary(workspace, **queue.build_summary())
        yield queue
        update_summary(workspace, **queue.build_summary())


def reconcile_queue(queue: ReviewQueue, snapshot: DataSnapshot) -> None:
    queue.snapshot = snapshot
    # Mine again for a new database, and for images that an import or a checkout may bring back.
    if queue.reconcile_samples() or queue.is_new:
        update_summary(queue.workspace, mined=None)


def _get_queue_name(workspace: Workspace) -> str:
    return f"{workspace.params.registry.name}-review"


@contextmanager
def _open_database(workspace: Workspace) -> Iterator[str]:
    from pymongo.errors import ConnectionFailure, PyMongoError

    shared = os.environ.get(_DATABASE_VARIABLE)
    try:
        with nullcontext(shared) if shared else run_mongod(workspace.state / "review") as uri:
            yield uri
    except PyMongoError as error:
        error_type = TransientError if isinstance(error, ConnectionFailure) else UserError
        raise error_type(f"the review database failed: {error}") from None


@contextmanager
def connect_fiftyone(uri: str) -> Iterator[None]:
    previous_uri = os.environ.get(_DATABASE_VARIABLE, "")
    os.environ[_DATABASE_VARIABLE] = uri  # for the App's server, which is another process
    import fiftyone

    from firemlops.review.fiftyone_internals import disconnect_database

    fiftyone.config.database_uri = uri
    logging.getLogger("fiftyone").setLevel(logging.ERROR)
    try:
        yield
    finally:
        disconnect_database()
        os.environ[_DATABASE_VARIABLE] = previous_uri
        if not previous_uri:
            del os.environ[_DATABASE_VARIABLE]


def sync_if_changed(workspace: Workspace) -> tuple[int, list[str]]:
    """Like `sync_verdicts`, but skips the slow import of FiftyOne if no sample has changed."""
    if not (os.environ.get(_DATABASE_VARIABLE) or read_queue_summary(workspace)):
        return 0, []
    with _open_database(workspace) as uri:
        synced = read_queue_summary(workspace).get("synced")
        if synced and synced["digest"] == _compute_queue_digest(workspace, uri, synced):
            return 0, []
        with open_queue(workspace) as queue:
            result = sync_verdicts(queue)
            save_digest_if_synced(queue)
    return result


def save_digest_if_synced(queue: ReviewQueue) -> None:
    # Computed before the check, so that a concurrent edit invalidates it.
    storage = queue.get_storage_names()
    digest = _compute_queue_digest(queue.workspace, os.environ[_DATABASE_VARIABLE], storage)
    if digest and not any(queue.find_unsynced()):
        update_summary(queue.workspace, synced=storage | {"digest": digest})


def _compute_queue_digest(workspace: Workspace, uri: str, storage: dict[str, str]) -> str | None:
    """Hash the queue's name, classes and samples, and the verdict files. None if it is empty."""
    from pymongo import MongoClient

    file_names = [file.name for file in verdicts.list_verdict_files(workspace.verdicts)]
    inputs = [[_get_queue_name(workspace), workspace.params.classes], file_names]
    digest, is_empty = hashlib.sha256(compute_json_digest(inputs).encode()), True
    with MongoClient[Any](uri) as client:
        collection = client[storage["database"]][storage["collection"]]
        for batch in collection.find_raw_batches().sort("_id"):
            digest.update(batch)
            is_empty = is_empty and not batch
    return None if is_empty else digest.hexdigest()


def sync_verdicts(queue: ReviewQueue) -> tuple[int, list[str]]:
    """Return the number written, and warnings. Hold the writer lock from before `open_queue`."""
    unsynced, rows = queue.find_unsynced(), list[verdicts.ReviewAnnotation]()
    for verdict in unsynced.verdicts:
        record = queue.snapshot.imported.get(verdict.sha256)
        if record and not verdict.applies_to(record):
            unsynced.warnings.append(
                f"{record.name}: its verdict was given on labels that a later import replaced, "
                "so the imported labels are kept. Review it again"
            )
            if verdict.sha256 in queue.snapshot.verdicts:
                continue  # it would supersede a verdict on the current labels
        rows.append(verdict)
    if unsynced.verdicts:
        file_name = _append_rows(queue.workspace, rows) if rows else None
        queue.mark_synced(unsynced.fingerprints, file_name)
    return len(rows), unsynced.warnings


def undo_last_sync(queue: ReviewQueue) -> int:
    """Undo the latest sync that has not been undone. Return the number of its images."""
    if not (files := verdicts.list_undoable_files((workspace := queue.workspace).verdicts)):
        raise UserError(f"{workspace.verdicts} holds no verdicts to undo")
    previous = verdicts.read_active_verdicts(files[:-1])
    versions = {v.sha256: v.model_version for v in read_rows(files[-1], verdicts.ReviewAnnotation)}
    rows = [
        verdicts.build_undo_verdict(sha256, version, previous.get(sha256), undoes=files[-1].name)
        for sha256, version in versions.items()
    ]
    file_name = _append_rows(workspace, rows)
    queue.apply_undo({sha256: previous.get(sha256) for sha256 in versions}, file_name)
    reconcile_queue(queue, load_snapshot(workspace))
    return len(rows)


def _append_rows(workspace: Workspace, rows: list[verdicts.ReviewAnnotation]) -> str:
    file_name = verdicts.append_verdicts(workspace.verdicts, rows)
    versioning.track_directory(workspace, workspace.verdicts)
    return file_name
