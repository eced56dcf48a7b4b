"""Terminates child processes when their owners exit, even by SIGKILL.

The children and their descendants inherit a marker variable. A watchdog process waits for a file
lock, which the kernel releases when the owners exit, and then terminates every marked process.
"""

import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psutil

_MARKER_PREFIX = "FIREMLOPS_WATCHDOG_"
_ORPHAN_GRACE_SECONDS = 5


def get_detached_environment() -> dict[str, str]:
    """Return the environment without markers, for a child that must outlive this process."""
    return {key: value for key, value in os.environ.items() if not key.startswith(_MARKER_PREFIX)}


def start_process_watchdog(lock_path: Path) -> tuple[dict[str, str], subprocess.Popen[bytes]]:
    """Return a marker and the watchdog, which acts once no process has a lock on `lock_path`."""
    marker_name = _MARKER_PREFIX + uuid4().hex
    with lock_path.open("rb") as lock_file:
        watchdog = subprocess.Popen(
            [sys.executable, "-P", __file__, marker_name],
            stdin=lock_file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=get_detached_environment(),
            start_new_session=True,
        )
    return {marker_name: "1"}, watchdog


@contextmanager
def terminate_children_on_exit() -> Iterator[dict[str, str]]:
    """Yield the marker for the environment of processes that must not outlive this block."""
    with tempfile.NamedTemporaryFile(prefix="firemlops-") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_SH)
        marker, watchdog = start_process_watchdog(Path(lock_file.name))
        try:
            yield marker
        finally:
            fcntl.flock(lock_file, fcntl.LOCK_UN)
            watchdog.wait()


def terminate_processes(processes: Sequence[psutil.Process], grace_seconds: float) -> None:
    """Send SIGTERM, and SIGKILL to those that have not exited within `grace_seconds`."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    for process in psutil.wait_procs(processes, timeout=grace_seconds)[1]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _find_marked_processes(marker_name: str) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["environ"]) if marker_name in (p.info["environ"] or ())]


if __name__ == "__main__":
    fcntl.flock(sys.stdin, fcntl.LOCK_EX)
    while orphans := _find_marked_processes(sys.argv[1]):  # an exiting process may start another
        terminate_processes(orphans, _ORPHAN_GRACE_SECONDS)
