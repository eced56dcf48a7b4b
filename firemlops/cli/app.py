"""The command line. Each command imports what it needs when it runs, so that --help is fast."""

import gc
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from firemlops import __version__
from firemlops.cli import (
    champion,
    data,
    dataset_import,
    detect,
    detectors,
    model,
    pipeline,
    review,
    services,
    upgrade,
)
from firemlops.cli.options import Json, invocation
from firemlops.cli.output import print_error
from firemlops.core.command_environment import apply_command_defaults
from firemlops.errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (pipeline.demo, data.init):
    app.command()(command)
app.command("import")(dataset_import.import_)
for commands in (
    (data.sources, data.remove, data.export, data.validate),
    (pipeline.nightly, review.review, pipeline.status),
    (champion.promote, champion.rollback, champion.history, detect.detect),
    (model.evaluate, detectors.models, detectors.kfold, model.prefetch),
    (services.up, services.worker, services.doctor, upgrade.upgrade),
):
    for function in commands:
        app.command()(function)
app.command(hidden=True)(pipeline.stage)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"firemlops {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    directory: Annotated[
        Path | None, typer.Option("-C", metavar="DIR", help="Run in this workspace.")
    ] = None,
    as_json: Json = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Keeps a fire and smoke detector improving. Start with `firemlops demo`."""
    invocation.directory = directory or Path()


def main() -> None:
    apply_command_defaults()
    # Unwind as on Ctrl-C, so that servers and trainers are stopped too.
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) == signal.SIG_DFL:
            signal.signal(stop_signal, signal.default_int_handler)
    try:
        app(prog_name="firemlops")
    except (UserError, OSError) as error:
        print_error(str(error))
        sys.exit(1)
    finally:
        # The final collection delays the exit by a second. Without it, triton reports leaks.
        if "triton" not in sys.modules:
            gc.freeze()
