"""Options common to several commands."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

if TYPE_CHECKING:
    from firemlops.data.importing.samples import ScanOptions
    from firemlops.workspace import Workspace


@dataclass
class Invocation:
    directory: Path = Path()
    json_stream: TextIO | None = None

    def find_workspace(self) -> Workspace:
        from firemlops.workspace import Workspace

        return Workspace.find_containing(self.directory)


invocation = Invocation()


def reserve_stdout(is_enabled: bool) -> None:
    """Send all other output, that of child processes too, to standard error."""
    if is_enabled and not invocation.json_stream:
        invocation.json_stream = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


Json = Annotated[
    bool, typer.Option("--json", callback=reserve_stdout, help="Print one JSON document.")
]
Classes = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="The dataset's class names, in the order of their ids."),
]
Renames = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="OLD=NEW", help="Rename a class. `none` drops its boxes."),
]
Only = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="The classes that it labels; by default, those it names."),
]


def parse_scan_options(
    classes: str | None, renames: list[str] | None, only: str | None = None, **options: Any
) -> ScanOptions:
    pairs = [pair.rpartition("=") for option in renames or [] for pair in option.split(",")]
    if not all(old and new for old, _, new in pairs):
        raise typer.BadParameter("write it as OLD=NEW, such as default=none", param_hint="--map")
    from firemlops.data.importing.samples import ScanOptions

    return ScanOptions(
        class_names=_split_names(classes),
        renames={old.strip(): new.strip() for old, _, new in pairs},
        only=_split_names(only),
        **options,
    )


def _split_names(text: str | None) -> list[str] | None:
    return [name.strip() for name in text.split(",")] if text else None
