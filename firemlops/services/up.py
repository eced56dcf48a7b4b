"""Runs the servers, the worker and the schedule of one machine."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

from filelock import Timeout

from firemlops.core import supervisor
from firemlops.core.files import write_json
from firemlops.core.processes import LOOPBACK, require_free_port
from firemlops.core.supervisor import Service
from firemlops.errors import UserError, redact_credentials
from firemlops.orchestration.flow_runner import check_server
from firemlops.orchestration.prefect_settings import (
    configure_prefect,
    get_addresses_file,
    get_up_lock,
)
from firemlops.services import local_servers
from firemlops.workspace import Workspace
from firemlops.workspace.credentials import restrict_state_directory
from firemlops.workspace.templates import require_current_templates


@dataclass(frozen=True)
class Ports:
    prefect: int
    mlflow: int
    review: int
    review_address: str = LOOPBACK


def run_up(
    workspace: Workspace,
    ports: Ports,
    on_ready: Callable[[dict[str, str]], None],
    log_message: Callable[[str], None],
) -> None:
    """Run until Ctrl-C. A server whose URL is in the environment is used, and not started."""
    require_current_templates(workspace)
    _ = workspace.params  # an invalid file must fail before any server starts
    restrict_state_directory(workspace)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        try:
            stack.enter_context(get_up_lock(workspace).acquire(timeout=1))
        except Timeout:
            raise UserError(f"`firemlops up` is already running in {workspace.root}") from None
        get_addresses_file(workspace).unlink(missing_ok=True)
        stack.callback(get_addresses_file(workspace).unlink, missing_ok=True)
        addresses, servers = _configure_servers(workspace, ports)
        configure_prefect(workspace, addresses["prefect"])
        for server in servers:
            stack.enter_context(supervisor.run_service(server))
        for server in list(servers):
            try:
                server.wait_until_ready()
            except UserError as error:
                if not server.is_optional:
                    raise
                log_message(f"The review App is unavailable: {error}")
                servers.remove(server)
                del addresses["review"]
        check_server()
        from firemlops.orchestration.deployments import get_nightly_pool_name
        from firemlops.services.scheduler import Scheduler

        (scheduler := Scheduler(workspace, log_message)).deploy()
        worker = supervisor.create_worker_service(get_nightly_pool_name(workspace.params))
        stack.enter_context(supervisor.run_service(worker))
        write_json(get_addresses_file(workspace), addresses)
        on_ready(addresses)
        supervisor.supervise_services([*servers, worker], log_message, scheduler.poll)


def _configure_servers(workspace: Workspace, ports: Ports) -> tuple[dict[str, str], list[Service]]:
    addresses, servers = {}, []
    configure_review = partial(local_servers.configure_review_server, address=ports.review_address)
    for key, variable, configure_server in (
        ("prefect", "PREFECT_API_URL", local_servers.configure_prefect_server),
        ("mlflow", "MLFLOW_TRACKING_URI", local_servers.configure_mlflow_server),
        ("review", "", configure_review),
    ):
        if url := os.environ.get(variable):
            addresses[key] = redact_credentials(url).removesuffix("/api")
            continue
        require_free_port(port := getattr(ports, key), f"--{key}-port")
        addresses[key], server = configure_server(workspace, port)
        servers.append(server)
    return addresses, servers
