"""Runs the review App's server until SIGINT or SIGTERM."""

import os
import sys
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from firemlops.core.files import write_atomically
from firemlops.core.processes import LOOPBACK, require_free_port
from firemlops.core.supervisor import Service, run_service, supervise_services
from firemlops.workspace import Workspace
from firemlops.workspace.credentials import generate_token

if TYPE_CHECKING:
    from firemlops.review.queue import ReviewQueue

TOKEN_VARIABLE = "FIREMLOPS_REVIEW_TOKEN"  # `up` sets it, so that its URL survives a restart
_PLUGIN_DIRECTORY = Path(__file__).parent / "plugin"


def format_app_url(address: str, port: int, token: str) -> str:
    return f"http://{LOOPBACK if address == '0.0.0.0' else address}:{port}/?token={token}"


def install_plugin(directory: Path) -> None:
    """FiftyOne reads one plugin directory, so link the firemlops plugin and the user's in it."""
    import fiftyone

    directory.mkdir(parents=True, exist_ok=True)
    if (user_plugins := Path(fiftyone.config.plugins_dir).absolute()) != directory:
        for name, target in {"firemlops": _PLUGIN_DIRECTORY, "own": user_plugins}.items():
            (directory / name).unlink(missing_ok=True)
            (directory / name).symlink_to(target)
    os.environ["FIFTYONE_PLUGINS_DIR"] = fiftyone.config.plugins_dir = str(directory)


def serve_app(
    queue: ReviewQueue, address: str, port: int, browser: bool, on_ready: Callable[[str, int], None]
) -> None:
    require_free_port(port, "--port", address)
    workspace, token = queue.workspace, os.environ.get(TOKEN_VARIABLE) or generate_token()
    arguments = [address, str(port), str(workspace.root), queue.dataset.name]
    server = Service(
        "The App",
        ["firemlops.review.app_server", *arguments],
        health_url=(url := format_app_url(address, port, token)),
        log_file=workspace.logs / f"app-{port}.log",
        environment={TOKEN_VARIABLE: token, "FIFTYONE_SERVER": "1"},
    )
    with suppress(KeyboardInterrupt), run_service(server):
        server.wait_until_ready()
        on_ready(url, len(queue.get_pending_view()))
        if browser:
            _open_browser(workspace, url)
        supervise_services([server], partial(print, file=sys.stderr))


def _open_browser(workspace: Workspace, url: str) -> None:
    """Open `url` through a private file, since every user can read a browser's command line."""
    redirect_file = workspace.state / "review" / "open.html"
    write_atomically(redirect_file, f'<meta http-equiv="refresh" content="0;url={url}">')
    redirect_file.chmod(0o600)
    # `webbrowser.open` waits for some browsers to exit.
    threading.Thread(target=webbrowser.open, args=[redirect_file.as_uri()], daemon=True).start()
