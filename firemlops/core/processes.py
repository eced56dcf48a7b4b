"""Helpers for child processes, their ports and their logs."""

import socket
from contextlib import suppress
from pathlib import Path

import psutil

from ..errors import UserError
from .process_watchdog import terminate_processes

LOOPBACK = "127.0.0.1"
STDERR_DESCRIPTOR = 2


def terminate_process_tree(pid: int, grace_seconds: float = 30) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        terminate_processes([*parent.children(recursive=True), parent], grace_seconds)


def require_free_port(port: int, option: str, address: str = LOOPBACK) -> None:
    """Raise if `port` is in use, as another workspace's server would pass the health check."""
    try:
        socket.create_server((address, port)).close()
    except OSError as error:
        raise UserError(f"cannot listen on port {port}; choose another with {option}") from error


def format_log_tail(log_file: Path) -> str:
    tail = "\n".join(log_file.read_text(errors="replace").splitlines()[-8:])
    return f"The end of {log_file}:\n{tail}"
