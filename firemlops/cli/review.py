"""The `review` command."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from firemlops.cli.options import Json, invocation
from firemlops.cli.output import format_bullets, log_message, print_result
from firemlops.errors import UserError

if TYPE_CHECKING:
    from firemlops.review.queue import ReviewQueue


def review(
    sync: Annotated[
        bool, typer.Option("--sync", help="Only write the verdicts to data/verdicts.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Only undo the last sync.")] = False,
    add: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="First queue images: a name suffix, or SOURCE/GLOB."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The App's port.")] = 5151,
    address: Annotated[
        str, typer.Option(help="The App's bind address, for a container.")
    ] = "127.0.0.1",
    browser: Annotated[bool, typer.Option(help="Open a browser.")] = True,
    as_json: Json = False,
) -> None:
    """Open the review queue in FiftyOne."""
    if sync and undo:
        raise typer.BadParameter("cannot be combined with --sync", param_hint="--undo")
    from firemlops.review.app import install_plugin, serve_app
    from firemlops.review.sync import open_queue, sync_verdicts, undo_last_sync
    from firemlops.workspace.credentials import restrict_state_directory

    workspace = invocation.find_workspace()
    restrict_state_directory(workspace)
    # Locked first, so that no import changes the data after the queue has loaded it.
    lock = workspace.acquire_writer_lock() if sync or undo else nullcontext()
    with lock, open_queue(workspace) as queue:
        if add:
            log_message(f"Queued {_enqueue_images(queue, add)} images.")
        if undo:
            count = undo_last_sync(queue)
            print_result({"undone": count}, f"Undid {count} verdicts.")
        elif sync:
            count, warnings = sync_verdicts(queue)
            lines = f"Wrote {count} verdicts to data/verdicts.", *format_bullets(warnings)
            print_result({"verdicts": count, "warnings": warnings}, *lines)
        else:
            install_plugin(workspace.state / "review" / "plugins")
            serve_app(queue, address, port, browser, on_ready=_print_app_url)


def _enqueue_images(queue: ReviewQueue, pattern: str) -> int:
    from firemlops.registry.store import open_registry
    from firemlops.review.refill import enqueue_requested_images

    with open_registry(queue.workspace) as registry:
        if not (version := registry.get_champion() or registry.get_latest_version()):
            raise UserError("there is no model to review yet. Run `firemlops nightly`")
        model = registry.get_onnx_path(version)
    return enqueue_requested_images(queue, pattern, model, version.number)


def _print_app_url(url: str, pending_count: int) -> None:
    print_result(
        {"url": url, "review_queue": pending_count},
        f"{pending_count} images to review at {url}",
        "Select images and click a verdict, or open one and correct its ground_truth boxes.",
        "The next nightly run trains on them. Ctrl-C stops the App, and keeps your work.",
    )
