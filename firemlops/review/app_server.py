"""The review App's server process. FiftyOne's own takes no middleware, and outlives SIGTERM."""

import os
import socket
import sys
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import fiftyone
import uvicorn

from firemlops.core.processes import LOOPBACK
from firemlops.review import fiftyone_internals, views
from firemlops.review.app import TOKEN_VARIABLE
from firemlops.review.app_guard import AppGuard
from firemlops.workspace import Workspace

_SHUTDOWN_TIMEOUT_SECONDS = 5


def run_server(address: str, port: int, workspace: Workspace, dataset_name: str) -> None:
    dataset = fiftyone.load_dataset(dataset_name)
    view, layout = views.load_initial_view(dataset), views.build_layout()
    is_loopback = ip_address(socket.gethostbyname(address)).is_loopback
    guard = AppGuard(
        fiftyone_internals.create_asgi_app(dataset, view, layout, port),
        os.environ[TOKEN_VARIABLE],
        cookie_name=f"firemlops-review-{port}",  # cookies are shared between ports
        allowed_hosts=frozenset({LOOPBACK, "localhost", address}) if is_loopback else None,
        is_queue_media=partial(_is_queue_media, workspace, dataset),
    )
    uvicorn.run(
        guard,
        host=address,
        port=port,
        loop="asyncio",
        ws="none",
        access_log=False,  # it would record the token
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )


def _is_queue_media(workspace: Workspace, dataset: Any, filepath: str) -> bool:
    """The App can edit a sample's `filepath`, so it must also be inside data/sources."""
    path = Path(filepath)
    if ".." in path.parts or not path.is_relative_to(workspace.sources):
        return False
    return bool(dataset.match({"filepath": filepath}).count())


if __name__ == "__main__":
    bind_address, bind_port, root, name = sys.argv[1:]
    run_server(bind_address, int(bind_port), Workspace(Path(root)), name)
