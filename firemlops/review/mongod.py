"""A mongod on a private Unix socket for one workspace, which runs while any command uses it."""

import asyncio
import fcntl
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
from filelock import FileLock
from platformdirs import user_cache_path

from firemlops.core.process_watchdog import get_detached_environment, start_process_watchdog
from firemlops.core.processes import format_log_tail, terminate_process_tree
from firemlops.errors import UserError

# Data files open only in the next major version, so this must not float.
MONGODB_VERSION = "8.0"
_START_TIMEOUT_SECONDS = 120
_SOCKET_NAME = "mongod.sock"
_URI_HINT = "To use a MongoDB of your own, set FIFTYONE_DATABASE_URI"


def get_mongod_install_directory() -> Path:
    return user_cache_path("firemlops") / f"mongodb-{MONGODB_VERSION}"


def fetch_mongod_executable() -> Path:
    """Return conda-forge's build, downloading it into the user's cache on first use."""
    prefix = get_mongod_install_directory()
    with FileLock(f"{prefix}.lock"):
        if not (prefix / ".complete").exists():
            print(f"Fetching MongoDB from conda-forge into {prefix} (once)", file=sys.stderr)
            try:
                asyncio.run(install_conda_packages([f"mongodb {MONGODB_VERSION}.*"], prefix))
            except Exception as error:  # rattler's errors share no narrower base
                raise UserError(f"could not fetch MongoDB: {error}. {_URI_HINT}") from error
            (prefix / ".complete").touch()
    return prefix / "bin" / "mongod"


async def install_conda_packages(specs: list[str], prefix: Path) -> None:
    import rattler

    virtual_packages = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], specs, virtual_packages=virtual_packages)
    await rattler.install(packages, prefix, show_progress=False)


@contextmanager
def run_mongod(directory: Path) -> Iterator[str]:
    """Yield the server's URI. Commands share one server, and the last to exit stops it."""
    (directory / "data").mkdir(parents=True, exist_ok=True)
    start_stop_lock = FileLock(directory / "turn.lock")
    with (directory / "users.lock").open("w") as users_lock:
        try:
            with start_stop_lock:
                fcntl.flock(users_lock, fcntl.LOCK_SH)
                server = _find_server(directory) or _start_server(directory)
            if not (socket_path := _get_socket_path(server)):
                raise UserError(
                    f"mongod (process {server.pid}) was started by an earlier firemlops release. "
                    "Stop the `firemlops up` or `review` that uses it"
                )
            yield f"mongodb://{quote(str(socket_path), safe='')}"
        finally:
            with start_stop_lock, suppress(BlockingIOError):
                fcntl.flock(users_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if running_server := _find_server(directory):
                    _stop_server(running_server)
                fcntl.flock(users_lock, fcntl.LOCK_UN)


def _find_server(directory: Path) -> psutil.Process | None:
    """mongod stores its process id in its data directory, where a crash leaves a stale one."""
    with suppress(FileNotFoundError, ValueError, psutil.Error):
        process = psutil.Process(int((directory / "data" / "mongod.lock").read_text()))
        if str(directory / "data") in process.cmdline():
            return process
    return None


def _get_socket_path(server: psutil.Process) -> Path | None:
    """Return None for a server that listens on TCP."""
    command = server.cmdline()
    address = Path(command[command.index("--bind_ip") + 1])
    return address if address.name == _SOCKET_NAME else None


def _stop_server(server: psutil.Process) -> None:
    socket_path = _get_socket_path(server)
    terminate_process_tree(server.pid)
    if socket_path:
        shutil.rmtree(socket_path.parent, ignore_errors=True)


def _start_server(directory: Path) -> psutil.Process:
    command = [str(fetch_mongod_executable()), "--dbpath", str(directory / "data")]
    # The directory is owner-only. A socket's path is limited to about 100 bytes, which a path in
    # the workspace or in TMPDIR can exceed.
    socket_path = Path(tempfile.mkdtemp(prefix="firemlops-mongod-", dir="/tmp")) / _SOCKET_NAME
    command += ["--bind_ip", str(socket_path), "--nounixsocket", "--wiredTigerCacheSizeGB", "0.5"]
    command += ["--setParameter", "diagnosticDataCollectionEnabled=false"]
    log_file = directory / "mongod.log"
    # The watchdog stops mongod if its last user is killed.
    environment = get_detached_environment() | start_process_watchdog(directory / "users.lock")[0]
    # Unless glibc registers rseq, MongoDB's allocator does, and fails on Linux 6.19 and later.
    environment["GLIBC_TUNABLES"] = "glibc.pthread.rseq=1"
    with log_file.open("wb") as output:
        # Its own session, so that Ctrl-C in one command does not stop it for another.
        server = psutil.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while b"Waiting for connections" not in log_file.read_bytes():
        if server.poll() is not None or time.monotonic() > deadline:
            shutil.rmtree(socket_path.parent)
            raise UserError(f"mongod did not start. {_URI_HINT}. {format_log_tail(log_file)}")
        time.sleep(0.1)
    return server
