"""The `import` command, and its text report."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from firemlops.cli.options import Classes, Json, Only, Renames, invocation, parse_scan_options
from firemlops.cli.output import format_bullets, format_split_counts, print_result
from firemlops.core.environment import raise_gc_threshold

if TYPE_CHECKING:
    from firemlops.data.importing.plan import ImportReport

_MAX_LISTED_ITEMS = 10  # of each list


def import_(
    path: Annotated[Path, typer.Argument(help="A dataset's directory, a zip file or a video.")],
    name: Annotated[str | None, typer.Option(help="The source's name; by default, PATH's.")] = None,
    classes: Classes = None,
    renames: Renames = None,
    only: Only = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="New frames, for the pool.")
    ] = False,
    negatives: Annotated[
        bool, typer.Option("--negatives", help="Images known to show no fire or smoke.")
    ] = False,
    keep_splits: Annotated[
        bool, typer.Option("--keep-splits", help="Keep val and test; exclude train that leaks.")
    ] = False,
    tag: Annotated[
        str | None, typer.Option(help="The type of hard negative, such as cloud or lamp.")
    ] = None,
    camera: Annotated[str | None, typer.Option(help="The camera of all the images.")] = None,
    pattern: Annotated[
        str | None, typer.Option(help="Fields in paths, as in '{camera}/{sequence}/{time}'.")
    ] = None,
    metadata: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Each file's camera, sequence, time or tag.")
    ] = None,
    every: Annotated[
        float, typer.Option(metavar="SECONDS", help="Time between the frames taken from a video.")
    ] = 1.0,
    format: Annotated[
        Literal["yolo", "voc", "coco", "csv"] | None,
        typer.Option(help="The label format to read, if a dataset has several."),
    ] = None,
    label_frame: Annotated[
        Literal["upright", "stored"] | None,
        typer.Option(help="The boxes' coordinate frame, for images with an EXIF orientation."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Copy a dataset into a DVC-tracked source. Its own files are never changed."""
    if unlabelled and negatives:
        raise typer.BadParameter("images cannot be both --unlabelled and --negatives")
    if not 0 < every < math.inf:
        raise typer.BadParameter(f"must be finite and above 0, got {every}", param_hint="--every")
    raise_gc_threshold()
    options = parse_scan_options(
        classes,
        renames,
        only,
        unlabelled=unlabelled,
        negatives=negatives,
        format=format,
        label_frame=label_frame,
        every_seconds=every,
        pattern=pattern,
        metadata=metadata,
        capture_metadata={k: v for k, v in {"camera": camera, "tag": tag}.items() if v},
    )
    from firemlops.workspace.datasets.ingest import import_dataset

    report = import_dataset(invocation.find_workspace(), path, name, options, keep_splits)
    print_result(asdict(report), *_format_report(report))


def _format_report(report: ImportReport) -> list[str]:
    audit = report.audit
    lines = [
        f"Added {report.images} images to '{report.source}' ({report.format}): {report.boxes} "
        f"boxes, {report.negatives} negatives, {report.unlabelled} without labels."
    ]
    if report.images:
        lines.append(f"Splits: {format_split_counts(report.splits)}.")
    if report.images and audit.groups:
        lines[-1] += f" Scene groups: {audit.groups}; the largest has {audit.largest_group} images."
    if audit.spanning_groups:
        lines.append(
            f"Scene groups that spanned splits: {audit.spanning_groups}. "
            f"{audit.moved} images were moved to another split. For example:"
        )
        lines += format_bullets([" and ".join(names) for names in audit.examples])
    if audit.held:
        lines.append(f"{audit.held} images are held: they resemble images in another split.")
    for classes, count in report.partly_labelled.items():
        lines.append(
            f"{count} images are labelled only for {classes}: other classes are neither trained "
            "nor scored on them. --only lists the classes that were labelled."
        )
    if report.duplicates or report.relabelled:
        lines.append(f"{report.duplicates} duplicates were skipped; {report.relabelled} updated.")
    if report.repairs:
        repairs = (f"{count} {kind.replace('_', ' ')}" for kind, count in report.repairs.items())
        lines.append(f"Repairs: {', '.join(repairs)}.")
    for title, items in {
        "Quarantined, and not imported": report.problems,
        "Not in effect until reviewed again with `review --add`": report.overridden,
        "Flagged": report.flagged,
        "No labels found, so not negatives": report.missing_labels,
        "Skipped": report.skipped,
    }.items():
        if items:
            more = "; --json lists them all" if len(items) > _MAX_LISTED_ITEMS else ""
            lines += [f"{title} ({len(items)}{more}):", *format_bullets(items[:_MAX_LISTED_ITEMS])]
    return lines + report.warnings
