"""Notifies `night.webhook` of a night whose process ended before it posted its summary.

A night holds a lock on a marker file, and deletes the file with its summary. The kernel releases
the lock of a killed process, which wakes a detached watchdog process. If that was killed too, as
by a power failure, the next night or `up` finds the marker.
"""

import fcntl
import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from firemlops.core.process_watchdog import get_detached_environment
from firemlops.errors import UserError

if TYPE_CHECKING:  # the watchdog imports Prefect only when it has something to send
    from firemlops.orchestration.summary import Summary
    from firemlops.workspace import Workspace

MARKER_FORMAT = 1
_held_markers = ExitStack()


def arm_watchdog(workspace: Workspace, run_name: str) -> None:
    from firemlops.orchestration.summary import load_webhook, serialize_block

    params = workspace.params
    if not (slug := params.night.webhook):
        return
    try:
        block = load_webhook(slug)
    except UserError:  # the night warns of this when it posts its summary
        return
    start_time = datetime.now(UTC)
    marker_path = _get_marker_directory(workspace) / f"{start_time:%Y%m%dT%H%M%S%f}.json"
    marker_path.parent.mkdir(exist_ok=True)
    # It gets its name only once it is locked, or `up` could report this run as killed.
    marker = _held_markers.enter_context(marker_path.with_suffix(".partial").open("w"))
    fcntl.flock(marker, fcntl.LOCK_EX)
    content = {
        "format": MARKER_FORMAT,
        "name": params.registry.name,
        "run_name": run_name,
        "start_time": start_time.isoformat(timespec="seconds"),
    }
    print(json.dumps(content), file=marker, flush=True)
    os.fsync(marker.fileno())
    Path(marker.name).rename(marker_path)
    _held_markers.callback(marker_path.unlink, missing_ok=True)
    # The block is passed now, since the Prefect server may end with the night.
    arguments = {"marker_path": str(marker_path), "slug": slug, "block": serialize_block(block)}
    subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps(arguments).encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=get_detached_environment(),
        start_new_session=True,
    )


def disarm_watchdog() -> None:
    """Delete this process's marker, if it has one, and then release its lock."""
    _held_markers.close()


def report_killed_runs(workspace: Workspace) -> None:
    """Post for each unlocked marker. A marker whose post fails is kept for the next call."""
    from firemlops.orchestration.summary import post_webhook

    slug = workspace.params.night.webhook
    send = partial(post_webhook, slug) if slug else lambda _: None
    for marker_path in sorted(_get_marker_directory(workspace).glob("*.json")):
        with suppress(BlockingIOError, UserError):
            _report_marker(marker_path, fcntl.LOCK_EX | fcntl.LOCK_NB, send)


def _get_marker_directory(workspace: Workspace) -> Path:
    return workspace.state / "unreported-nights"


def _report_marker(path: Path, lock_operation: int, send: Callable[[Summary], None]) -> None:
    with suppress(FileNotFoundError), path.open("r+") as marker:
        fcntl.flock(marker, lock_operation)
        if not path.exists():  # the night, or another process, has posted
            return
        from firemlops.orchestration.summary import Summary

        content = json.load(marker)
        error = UserError(
            f"the run '{content['run_name']}', which started at {content['start_time']}, was "
            "killed or stopped before it posted its summary"
        )
        send(Summary.from_error(content["name"], error))
        path.unlink()


def _run_watchdog() -> None:
    arguments = json.load(sys.stdin)
    if os.fork():  # detach, so that stopping the night's process tree leaves the watchdog
        return

    def post_summary(summary: Summary) -> None:
        from firemlops.orchestration.summary import deserialize_block, send_summary

        send_summary(deserialize_block(arguments["block"]), arguments["slug"], summary)

    _report_marker(Path(arguments["marker_path"]), fcntl.LOCK_EX, post_summary)


if __name__ == "__main__":
    _run_watchdog()
