"""Runs a workspace's nightly flow now, on a temporary Prefect server if none is configured."""

import atexit
import os
import runpy
import signal
from contextlib import ExitStack
from typing import TYPE_CHECKING

from firemlops.core.process_watchdog import terminate_children_on_exit
from firemlops.core.progress import report_step
from firemlops.errors import UserError
from firemlops.orchestration.prefect_settings import TAG, configure_prefect
from firemlops.workspace import Workspace
from firemlops.workspace.datasets.catalog import require_labelled_data
from firemlops.workspace.settings import load_params
from firemlops.workspace.templates import require_current_templates

if TYPE_CHECKING:
    from firemlops.orchestration.summary import RunResult

_STARTUP_TIMEOUT_VARIABLE = "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"


def run_nightly_flow(workspace: Workspace) -> RunResult:
    _check_preconditions(workspace)
    with report_step("Start the flow"):
        connect_prefect(workspace)
        from prefect import tags

        flow = runpy.run_path(str(workspace.root / "flows" / "nightly.py"))["nightly"]
    with tags(TAG):
        result: RunResult = flow(str(workspace.root))
    return result


def connect_prefect(workspace: Workspace) -> None:
    configure_prefect(workspace)
    os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
    os.environ.setdefault(_STARTUP_TIMEOUT_VARIABLE, "300")
    # Prefect still stores the run's log, but prints no traceback before the error message.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if os.environ.get("PREFECT_API_URL"):
        check_server()
    else:
        _start_temporary_server()


def check_server() -> None:
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.api_version()  # the health check would pass without the password
    except httpx.HTTPError as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(
            f"the Prefect server does not answer: {cause}. "
            "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING"
        ) from None


def _check_preconditions(workspace: Workspace) -> None:
    """Raise the errors that the flow would raise, without waiting for a server to start."""
    require_current_templates(workspace)
    load_params(workspace.params_file)
    with workspace.acquire_writer_lock():
        if not any(workspace.sources.glob("*.dvc")):
            require_labelled_data(workspace)


def _start_temporary_server() -> None:
    """Prefect keeps the server until this process exits."""
    atexit.register((stack := ExitStack()).close)
    os.environ.update(variables := stack.enter_context(terminate_children_on_exit()))
    # The server inherits this mask. If Ctrl-C stopped it first, the flow would spend minutes
    # trying to report its final state.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        check_server()
    except RuntimeError as error:
        raise UserError(
            f"Prefect's temporary server did not start: {error} "
            f"On a slow machine, raise {_STARTUP_TIMEOUT_VARIABLE}"
        ) from error
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for name in variables:
            del os.environ[name]
