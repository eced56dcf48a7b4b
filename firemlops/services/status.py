"""Summarizes a workspace's champion, data and review queue. It starts no server."""

from collections import Counter
from typing import Any

from firemlops.data.catalog.inbox import Inbox
from firemlops.data.catalog.verdicts import load_active_verdicts
from firemlops.registry.status_cache import get_registry_status
from firemlops.review.sync import read_queue_summary
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import load_catalog


def get_workspace_status(workspace: Workspace) -> dict[str, Any]:
    records, queue = load_catalog(workspace), read_queue_summary(workspace)
    if "images" in queue:
        # The queue drops removed images only when it is next opened.
        hashes = {record.sha256 for record in records}
        kinds = [kind for sha256, kind in queue["images"] if sha256 in hashes]
        queue = {"waiting": len(kinds), "kinds": dict(Counter(filter(None, kinds)))}
    status: dict[str, Any] = {
        **get_registry_status(workspace),
        "images": dict(Counter(record.split for record in records)),
        "review_queue": queue.get("waiting", 0),
        "review_kinds": queue.get("kinds", {}),
        "verdicts": len(load_active_verdicts(workspace.verdicts)),
        "inbox": len(Inbox(workspace.inbox).list_pending_frames()),
    }
    if last_decision := status["last_decision"]:
        report = workspace.get_report_path(last_decision["version"])
        last_decision["report"] = str(report) if report.exists() else None

    if all(record.boxes is None for record in records):
        status["next"] = "firemlops import PATH"
    elif last_decision and last_decision["decision"] == "waiting":
        status["next"] = f"firemlops promote {last_decision['version']}"
    else:
        status["next"] = "firemlops review" if status["review_queue"] else "firemlops nightly"
    return status
