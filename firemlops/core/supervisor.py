"""Starts long-running child processes, restarts them if they exit, and stops them."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from ..errors import UserError
from .process_watchdog import terminate_children_on_exit
from .processes import STDERR_DESCRIPTOR, format_log_tail, terminate_process_tree

_START_TIMEOUT_SECONDS, _RESTART_INTERVAL_SECONDS = 300, 10


@dataclass
class Service:
    name: str
    arguments: Sequence[str]  # of `python -m`
    health_url: str | None = None  # responds once the service is ready
    log_file: Path | None = None  # None means this process's standard error
    environment: Mapping[str, str] = field(default_factory=dict)
    working_directory: Path | None = None
    stops_its_children: bool = False
    is_optional: bool = False  # the pipeline can run without it

    def start(self) -> None:
        with ExitStack() as stack:
            # One watchdog per start, so that orphaned children are terminated before a restart.
            marker = stack.enter_context(terminate_children_on_exit())
            log_file = self.log_file
            output = stack.enter_context(log_file.open("ab")) if log_file else STDERR_DESCRIPTOR
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *self.arguments],
                cwd=self.working_directory,
                env={**os.environ, **self.environment, **marker},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C would stop the servers before their clients
            )
            self._start_time, self._exit_stack = time.monotonic(), stack.pop_all()

    def wait_until_ready(self) -> None:
        while self.health_url and self.log_file:
            with suppress(httpx.HTTPError):
                httpx.get(self.health_url, trust_env=False).raise_for_status()
                return
            has_timed_out = time.monotonic() > self._start_time + _START_TIMEOUT_SECONDS
            if has_timed_out or self._process.poll() is not None:
                raise UserError(f"{self.name} did not start. {format_log_tail(self.log_file)}")
            time.sleep(0.3)

    def restart_if_exited(self, log_message: Callable[[str], None]) -> None:
        can_restart = time.monotonic() > self._start_time + _RESTART_INTERVAL_SECONDS
        if can_restart and (exit_status := self._process.poll()) is not None:
            log_message(f"{self.name} ended with status {exit_status}; starting it again.")
            self.stop()
            self.start()

    def stop(self) -> None:
        with self._exit_stack:
            if self.stops_its_children:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(30)
            if self._process.poll() is None:
                terminate_process_tree(self._process.pid)


@contextmanager
def run_service(service: Service) -> Iterator[Service]:
    if service.log_file:
        service.log_file.parent.mkdir(parents=True, exist_ok=True)
        service.log_file.write_bytes(b"")
    service.start()
    try:
        yield service
    finally:
        service.stop()


def supervise_services(
    services: Sequence[Service],
    log_message: Callable[[str], None],
    on_poll: Callable[[], None] | None = None,
) -> None:
    """Restart exited services and call `on_poll` every 2 seconds, until Ctrl-C."""
    while True:
        time.sleep(2)
        for service in services:
            service.restart_if_exited(log_message)
        if on_poll:
            on_poll()


def create_worker_service(pool: str) -> Service:
    """Return a Prefect worker that executes one flow run at a time."""
    options = ["--pool", pool, "--type", "process", "--limit", "1", "--install-policy", "never"]
    return Service("The worker", ["prefect", "worker", "start", *options])
