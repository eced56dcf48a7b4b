"""The commands and settings of the servers that `up` starts."""

import shlex
import shutil

from firemlops.core.environment import CONTENT_SECURITY_POLICY
from firemlops.core.processes import LOOPBACK
from firemlops.core.supervisor import Service
from firemlops.registry import embedded
from firemlops.review.app import TOKEN_VARIABLE, format_app_url
from firemlops.workspace import Workspace
from firemlops.workspace.credentials import ensure_login, generate_token

# Prefect's page loads an analytics client even with analytics off, and has no setting for that.
_UVICORN_OPTIONS = ["--header", f"Content-Security-Policy:{CONTENT_SECURITY_POLICY}"]
_MLFLOW_AUTH_CONFIG = """\
[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///users.db
auth_cache_ttl_seconds = 60
"""


def configure_prefect_server(workspace: Workspace, port: int) -> tuple[str, Service]:
    """Return its URL and service. `prefect server start` runs this app, but takes no header."""
    url = f"http://{LOOPBACK}:{port}"
    options = ["--host", LOOPBACK, "--port", str(port), "--no-access-log", *_UVICORN_OPTIONS]
    return url, Service(
        "Prefect",
        ["uvicorn", "--factory", "prefect.server.api.server:create_app", *options],
        f"{url}/api/health",
        workspace.logs / "prefect.log",
        environment={
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.state / "prefect" / "ui"),
        },
    )


def configure_mlflow_server(workspace: Workspace, port: int) -> tuple[str, Service]:
    """Return its URL and service."""
    from firemlops.registry.store import open_registry

    with open_registry(workspace) as registry:
        registry.ensure_experiment()  # or the server and a run would race to create the tables
    # MLflow reads the admin's password only into an empty user database.
    shutil.rmtree(auth_directory := workspace.state / "mlflow-auth", ignore_errors=True)
    auth_directory.mkdir()
    (config_file := auth_directory / "auth.ini").write_text(_MLFLOW_AUTH_CONFIG)
    username, _, password = ensure_login(workspace).partition(":")

    url = f"http://{LOOPBACK}:{port}"
    options = ["--app-name", "basic-auth", "--host", LOOPBACK, "--port", str(port)]
    options += ["--allowed-hosts", f"{LOOPBACK}:{port},localhost:{port}", "--workers", "1"]
    options += ["--backend-store-uri", embedded.get_tracking_uri(workspace), "--no-serve-artifacts"]
    options += ["--default-artifact-root", embedded.get_artifact_root(workspace)]
    options += ["--uvicorn-opts", shlex.join(_UVICORN_OPTIONS)]
    return url, Service(
        "MLflow",
        ["mlflow", "server", *options],
        f"{url}/health",
        workspace.logs / "mlflow.log",
        environment={
            "MLFLOW_AUTH_ADMIN_USERNAME": username,
            "MLFLOW_AUTH_ADMIN_PASSWORD": password,
            "MLFLOW_AUTH_CONFIG_PATH": str(config_file),
            "MLFLOW_FLASK_SERVER_SECRET_KEY": generate_token(),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        },
        working_directory=auth_directory,
    )


def configure_review_server(workspace: Workspace, port: int, address: str) -> tuple[str, Service]:
    """Return its URL, with a new token, and its service."""
    url = format_app_url(address, port, token := generate_token())
    options = ["--no-browser", "--port", str(port), "--address", address]
    return url, Service(
        "FiftyOne",
        ["firemlops", "-C", str(workspace.root), "review", *options],
        url,
        workspace.logs / "review.log",
        environment={TOKEN_VARIABLE: token},
        stops_its_children=True,
        is_optional=True,
    )
