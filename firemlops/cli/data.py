"""Commands that set up a workspace and its data."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.table import Table

from firemlops.cli.options import Json, invocation
from firemlops.cli.output import format_split_counts, print_result


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    preset: Annotated[
        Literal["demo", "cpu", "gpu"], typer.Option(help="The starting values of params.yaml.")
    ] = "cpu",
    as_json: Json = False,
) -> None:
    """Make a new workspace."""
    from firemlops.workspace.scaffold import create_workspace

    workspace = create_workspace(directory, preset)
    print_result(
        {"workspace": str(workspace.root), "preset": preset},
        f"Made {workspace.root} with the {preset} preset.",
        f"Next: firemlops -C {shlex.quote(str(directory))} import PATH",
    )


def sources(as_json: Json = False) -> None:
    """List the imported sources."""
    from firemlops.data.catalog.summary import summarize_sources
    from firemlops.workspace.datasets.catalog import load_catalog, read_imported_records

    imported = read_imported_records(workspace := invocation.find_workspace())
    rows = summarize_sources(imported, load_catalog(workspace, imported))
    columns = ("Source", "Images", "Boxes", "Scenes", "Splits", "Labels")
    table = Table(*columns, box=None, pad_edge=False)
    for source in rows:
        counts = (str(source[key]) for key in ("images", "boxes", "groups"))
        only = f"only {', '.join(source['only'])}" if source["only"] else ""
        table.add_row(source["name"], *counts, format_split_counts(source["splits"]), only)
    empty_message = "No sources yet. Next: firemlops import PATH"
    print_result({"sources": rows}, table if rows else empty_message)


def remove(
    name: Annotated[str, typer.Argument(help="A name that `firemlops sources` lists.")],
    as_json: Json = False,
) -> None:
    """Remove a source from the dataset. Its splits, verdicts and DVC's cache are kept."""
    from firemlops.workspace.datasets.ingest import remove_source

    workspace = invocation.find_workspace()
    pointer = remove_source(workspace, name).relative_to(workspace.root)
    print_result(
        {"removed": name, "splits_pointer": str(pointer)},
        f"Removed '{name}'; {pointer} keeps its splits. Next: git add data, and commit.",
    )


def export(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    format: Annotated[Literal["coco", "yolo"], typer.Option(help="The labels' format.")] = "coco",
    folds: Annotated[
        int | None,
        typer.Option(min=2, max=100, metavar="K", help="Also split train and val into K folds."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write train, val and test, with verdicts applied, for other tools."""
    from firemlops.workspace.datasets.export import export_dataset

    counts = export_dataset(invocation.find_workspace(), directory, format, folds)
    document = {"folder": str(directory.resolve()), "format": format, "images": counts}
    suffix = f", with {folds} folds" if folds else ""
    print_result(document, f"Wrote {format_split_counts(counts)} to {directory}{suffix}.")


def validate(as_json: Json = False) -> None:
    """Run the data checks, and write their Data Docs page."""
    from firemlops.workspace.datasets import validation

    _, report = validation.validate_workspace(invocation.find_workspace())
    checks = [asdict(result) for result in report.results if result.blocking]
    warnings = [asdict(result) for result in report.get_failed_checks(blocking=False)]
    document = {"passed": report.passed, "checks": checks, "warnings": warnings}
    print_result(document | {"page": str(report.page)}, str(report))
    raise typer.Exit(0 if report.passed else 1)
