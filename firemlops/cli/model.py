"""Commands that use a trained model."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from firemlops.cli.options import Classes, Json, Only, Renames, invocation, parse_scan_options
from firemlops.cli.output import build_metric_table, build_slice_table, log_message, print_result
from firemlops.errors import UserError
from firemlops.evaluation.formatting import format_counts, list_displayed_metrics

if TYPE_CHECKING:
    from firemlops.workspace.settings import Params

MODEL_HELP = "`champion`, a version's number, or an ONNX file."


def resolve_model_file(model: str) -> Path:
    if model != "champion" and not model.isdecimal():
        return Path(model)
    workspace = invocation.find_workspace()
    if model == "champion":
        from firemlops.registry.status_cache import get_current_champion

        if not (champion := get_current_champion(workspace)):
            raise UserError("there is no champion yet. Run `firemlops nightly`, or name a model")
        return Path(champion["onnx"])
    from firemlops.registry.store import open_registry

    with open_registry(workspace) as registry:
        return registry.get_onnx_path(registry.get_version(int(model)))


def _load_params_or_defaults() -> Params:
    from firemlops.workspace.scaffold import load_preset_params

    try:
        workspace = invocation.find_workspace()
    except UserError:
        return load_preset_params("cpu")
    return workspace.params


def evaluate(
    model: Annotated[str, typer.Argument(help=MODEL_HELP)],
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A labelled dataset, read without importing."),
    ] = None,
    split: Annotated[
        Literal["train", "val", "test", "all"], typer.Option(help="Which images to score.")
    ] = "test",
    interference: Annotated[
        bool, typer.Option("--interference", help="Score each fire among hard negatives.")
    ] = False,
    classes: Classes = None,
    renames: Renames = None,
    only: Only = None,
    as_json: Json = False,
) -> None:
    """Score and time an exported model."""
    from firemlops.data.importing.scan import open_dataset
    from firemlops.evaluation.scoring import evaluate_models
    from firemlops.training.interference import plan_mosaics, write_mosaics
    from firemlops.workspace.datasets.catalog import require_labelled_data
    from firemlops.workspace.datasets.scene_groups import assign_image_groups

    file, params = resolve_model_file(model), _load_params_or_defaults()
    with ExitStack() as stack:
        if data:
            options = parse_scan_options(classes, renames, only)
            dataset = stack.enter_context(open_dataset(data, params.classes, options))
            scan = dataset.quarantine_undecodable()
            root, records = data, scan.records
            for problem in scan.quarantined:
                log_message(f"Skipped {problem}")
        else:
            workspace = invocation.find_workspace()
            root, records = workspace.root, require_labelled_data(workspace)
        records = [r for r in records if r.boxes is not None and split in (r.split, "all")]
        if not records:
            raise UserError(f"{root}: has no labelled {split} images. Try --split val or all")
        if data:
            records = assign_image_groups(records)
        if interference:
            if not (mosaics := plan_mosaics(records, params.classes)):
                raise UserError(f"{root}: mosaics need {split} images with fire, and some without")
            mosaic_directory = Path(stack.enter_context(TemporaryDirectory(prefix="firemlops-")))
            records = list(write_mosaics(mosaics, root, mosaic_directory))
        metrics = evaluate_models([file], records, root, params.evaluate)[0].metrics
    print_result(
        metrics,
        build_metric_table({split: metrics}, list_displayed_metrics(metrics)),
        "",
        build_slice_table(metrics["slices"]),
        "",
        f"Scored on {format_counts(metrics['counts'])}. Ranges are 95% intervals over groups.",
        f"Timed on {metrics['timed_on']}.",
    )


def prefetch(as_json: Json = False) -> None:
    """Download the pretrained weights and mongod now, so that later runs need no network."""
    from firemlops.models.backbone import fetch_pretrained_weights
    from firemlops.models.zoo import get_backbone_name
    from firemlops.review.mongod import fetch_mongod_executable
    from firemlops.workspace.datasets.embeddings import get_embedding_network_file

    params = _load_params_or_defaults()
    model_names = filter(None, (params.teacher.model, params.student.model))
    backbones = sorted(set(filter(None, map(get_backbone_name, model_names))))
    files = list(map(fetch_pretrained_weights, backbones))
    files += [str(get_embedding_network_file()), str(fetch_mongod_executable())]
    print_result({"files": files}, *files)
