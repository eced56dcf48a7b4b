"""The `detect` command."""

import math
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from firemlops.cli.model import MODEL_HELP, resolve_model_file
from firemlops.cli.options import Json, invocation, reserve_stdout
from firemlops.cli.output import log_message
from firemlops.errors import UserError

if TYPE_CHECKING:
    from firemlops.inference.input_sources import InputSource
    from firemlops.inference.zones import SafeZones

_create_video_option = partial(typer.Option, rich_help_panel="Video and streams")
_create_zone_option = partial(typer.Option, rich_help_panel="Safe zones")


def detect(
    source: Annotated[str, typer.Argument(help="An image, video, directory or stream URL.")],
    model: Annotated[str, typer.Option(help=MODEL_HELP)] = "champion",
    conf: Annotated[
        float | None, typer.Option(min=0, max=1, help="Override the model's thresholds.")
    ] = None,
    runtime: Annotated[
        Literal["onnxruntime", "openvino"],
        typer.Option(help="OpenVINO is faster on frames of one size, and less exact."),
    ] = "onnxruntime",
    as_json: Json = False,
    as_lines: Annotated[
        bool, typer.Option("--jsonl", help="Print a line of JSON for each frame, immediately.")
    ] = False,
    annotate: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write copies with the boxes drawn.")
    ] = None,
    collect: Annotated[
        bool, typer.Option("--collect", help="Save alarms and near misses to the pool.")
    ] = False,
    quota: Annotated[int, typer.Option(min=1, max=100_000, help="Daily limit of --collect.")] = 200,
    confirm: Annotated[
        str, _create_video_option(metavar="N/M", help="Alarm on N of the last M frames.")
    ] = "3/5",
    quiet_seconds: Annotated[
        float, _create_video_option(min=0, help="Time without an alarm that ends an event.")
    ] = 60,
    every: Annotated[
        float, _create_video_option(min=0, max=3600, help="Seconds between frames; 0 for all.")
    ] = 0,
    zones_file: Annotated[
        Path | None, _create_zone_option("--zones", metavar="FILE", help="Zones by camera.")
    ] = None,
    camera: Annotated[
        str | None, _create_zone_option(metavar="NAME", help="The camera's name.")
    ] = None,
    safe_zones: Annotated[
        list[str] | None,
        _create_zone_option(
            "--safe-zone",
            metavar="X1,Y1,X2,Y2",
            help="A rectangle, or a polygon's corners, as fractions of the frame. Repeatable.",
        ),
    ] = None,
) -> None:
    """Find fire and smoke in images, video or a stream."""
    if as_lines and invocation.json_stream:
        raise typer.BadParameter("cannot be combined with --json", param_hint="--jsonl")
    if math.isnan((conf or 0) + every + quiet_seconds):  # NaN passes Typer's range checks
        raise typer.BadParameter("--conf, --every and --quiet-seconds must not be nan")
    needed, _, window = confirm.partition("/")
    if not (needed.isdecimal() and window.isdecimal()):
        raise typer.BadParameter(f"{confirm!r} is not N/M, such as 3/5", param_hint="--confirm")
    if annotate and annotate.exists() and (annotate.is_file() or any(annotate.iterdir())):
        raise UserError(f"{annotate} is not an empty directory. Give --annotate a new or empty one")
    reserve_stdout(as_lines)
    from firemlops import Alarm, CameraPipeline, Detector
    from firemlops.cli.detect_output import DetectionPrinter, open_frame_collector
    from firemlops.inference.frame_processor import FrameProcessor, FrameReport
    from firemlops.inference.input_sources import find_input_sources
    from firemlops.inference.source_runner import process_sources

    listing_errors: list[str] = []
    sources = find_input_sources(source, listing_errors.append)
    zones = _load_zones(zones_file, safe_zones, camera)
    camera_by_file = _match_cameras(sources, zones_file, zones) if zones_file and not camera else {}
    Alarm(*(confirmation := (int(needed), int(window))))  # validates it before the model loads
    workspace = invocation.find_workspace() if collect else None
    create_pipeline = partial(
        CameraPipeline,
        thresholds=conf,
        confirmation=confirmation,
        quiet_seconds=quiet_seconds,
        review_fraction=workspace.params.review.unsure_from if workspace else 1,
    )
    detector = Detector(resolve_model_file(model), runtime=runtime)
    processor = FrameProcessor(detector, create_pipeline, camera, zones, camera_by_file)

    with DetectionPrinter(as_lines) as printer, ExitStack() as stack:
        for message in listing_errors:
            printer.add_error(message)
        sinks: list[Callable[[FrameReport], None]] = [printer.add_report]
        if workspace:
            sinks.append(stack.enter_context(open_frame_collector(workspace, quota, printer)))
        process_sources(sources, processor, every, annotate, sinks, printer.add_error, log_message)
    raise typer.Exit(1 if printer.errors else 0)


def _match_cameras(
    sources: list[InputSource], zones_file: Path, cameras: Collection[str]
) -> dict[Path, str]:
    from firemlops.inference.camera_matching import match_cameras

    files = [source.location for source in sources if isinstance(source.location, Path)]
    camera_by_file, ambiguous_files = match_cameras(files, cameras)
    if not (camera_by_file or ambiguous_files):
        raise UserError(f"{zones_file}: no camera matches {sources[0].name}. Add --camera")
    if ambiguous_files:
        log_message(
            f"No zones apply to {len(ambiguous_files)} files whose path does not identify one "
            f"camera, such as {ambiguous_files[0]}. Run each camera with --camera."
        )
    if unmatched := sorted(set(cameras) - set(camera_by_file.values())):
        log_message(f"{zones_file}: these cameras match no file here: {', '.join(unmatched)}")
    return camera_by_file


def _load_zones(
    file: Path | None, zone_options: list[str] | None, camera: str | None
) -> dict[str, SafeZones]:
    if file and zone_options:
        raise typer.BadParameter("cannot be combined with --zones", param_hint="--safe-zone")
    if file:
        from firemlops.inference.cameras import read_zones

        by_camera = read_zones(file)
        if camera and camera not in by_camera:
            raise UserError(f"{file}: has no camera '{camera}'. It has: {', '.join(by_camera)}")
        return by_camera
    if not zone_options:
        return {}
    from firemlops.inference.zones import SafeZones

    rows = [option.replace(",", " ").split() for option in zone_options]
    zones = [row if len(row) == 4 else list(batched(row, 2, strict=False)) for row in rows]
    try:
        return {camera or "": SafeZones(zones)}
    except UserError as error:
        raise typer.BadParameter(str(error), param_hint="--safe-zone") from None
