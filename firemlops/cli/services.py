"""The commands for unattended operation: `up`, `worker` and `doctor`."""

import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from firemlops.cli.options import Json, invocation
from firemlops.cli.output import log_message, print_result
from firemlops.errors import UserError

Port = Annotated[int, typer.Option(min=1, max=65535)]
_TITLES = {"prefect": "Prefect", "mlflow": "MLflow", "review": "FiftyOne"}


def up(
    prefect_port: Port = 4200,
    mlflow_port: Port = 5000,
    review_port: Port = 5151,
    review_address: Annotated[
        str, typer.Option(help="The App's bind address, for a container.")
    ] = "127.0.0.1",
    as_json: Json = False,
) -> None:
    """Run Prefect, a worker, MLflow and FiftyOne, and start runs at night.schedule."""
    workspace = invocation.find_workspace()
    from firemlops.services.up import Ports, run_up
    from firemlops.workspace.credentials import get_login_file

    server_variables = {
        "Prefect": {"PREFECT_API_URL", "PREFECT_API_AUTH_STRING"},
        "MLflow": {"MLFLOW_TRACKING_URI"},
    }
    login_names = " and ".join(
        name for name, variables in server_variables.items() if variables.isdisjoint(os.environ)
    )

    def print_addresses(addresses: dict[str, str]) -> None:
        night, file = workspace.params.night, get_login_file(workspace)
        print_result(
            addresses | {"schedule": night.schedule, "timezone": night.timezone},
            *(f"{_TITLES[key]:9} {address}" for key, address in addresses.items()),
            *[f"Log in to {login_names} with the USER:PASSWORD in {file}"] * bool(login_names),
            f"Schedule: {night.schedule or 'none'} ({night.timezone}). Ctrl-C stops everything.",
        )

    ports = Ports(prefect_port, mlflow_port, review_port, review_address)
    run_up(workspace, ports, print_addresses, log_message)


def worker(
    repository: Annotated[
        str, typer.Argument(envvar="FIREMLOPS_REPOSITORY", help="The workspace's git remote.")
    ],
    pool: Annotated[str, typer.Option(help="As night.gpu_pool in params.yaml.")] = "gpu",
    directory: Annotated[
        Path | None,
        typer.Option(
            "--dir", metavar="DIR", envvar="FIREMLOPS_WORKER_DIR", help="Where to keep its data."
        ),
    ] = None,
) -> None:
    """Run the training jobs of another machine's nightly runs, one at a time."""
    if not os.environ.get("PREFECT_API_URL"):
        raise UserError("set PREFECT_API_URL to the Prefect server of the nightly runs")
    from prefect import get_client

    from firemlops.core.supervisor import create_worker_service, run_service, supervise_services
    from firemlops.orchestration.deployments import ensure_pool
    from firemlops.orchestration.flow_runner import check_server
    from firemlops.orchestration.training_job import REPOSITORY_VARIABLE, WORKER_DIRECTORY_VARIABLE

    is_local = os.path.isdir(repository)  # noqa: PTH112, since a URL can be too long for a Path
    os.environ[REPOSITORY_VARIABLE] = str(Path(repository).resolve()) if is_local else repository
    if directory:
        os.environ[WORKER_DIRECTORY_VARIABLE] = str(directory.resolve())
    check_server()
    with get_client(sync_client=True) as client:
        ensure_pool(client, pool)
    with suppress(KeyboardInterrupt), run_service(create_worker_service(pool)) as service:
        supervise_services([service], log_message)


def doctor(as_json: Json = False) -> None:
    """Check the services, remotes, GPU, disk and versions, and name each fix."""
    workspace = invocation.find_workspace()
    from firemlops.services.doctor import run_diagnostics

    results = list(run_diagnostics(workspace))
    passed = all(result.state != "problem" for result in results)
    print_result(
        {"passed": passed, "checks": list(map(asdict, results))},
        *(
            f"{each.state:8} {each.name:11} {each.detail}"
            + (f"\n{'Fix:':>20} {each.fix}" * bool(each.fix))
            for each in results
        ),
    )
    raise typer.Exit(not passed)
