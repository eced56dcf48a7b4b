"""Commands that compare detectors."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from firemlops.cli.options import Json, invocation
from firemlops.cli.output import log_message, print_result
from firemlops.evaluation.formatting import METRIC_TITLES, SUMMARY_METRICS, format_metric_value


def models(
    names: Annotated[
        list[str] | None, typer.Argument(help="Default: built-in and yolo26n.", metavar="[NAME]...")
    ] = None,
    num_classes: Annotated[int, typer.Option(min=1, max=1000)] = 2,
    as_json: Json = False,
) -> None:
    """List the detectors, and measure their sizes."""
    from firemlops.models import zoo
    from firemlops.models.size import measure_size
    from firemlops.models.transfer import transfer_weights

    classes = [str(index) for index in range(num_classes)]
    rows: list[dict[str, Any]] = []
    for name in names or [*zoo.DETECTORS, "yolo26n"]:
        imgsz = zoo.get_design(name).recipe.imgsz
        if name.endswith(".pt"):
            source = zoo.load_ultralytics_network(Path(name), imgsz)
            network = transfer_weights(source, classes, imgsz)
        else:
            network = zoo.build_network(zoo.create_spec(name, classes, imgsz), pretrained=False)
        rows.append({"name": name, **measure_size(network)})
    table = Table("Model", "Parameters", "GFLOPs", "At", box=None, pad_edge=False)
    for name, params, gflops, imgsz in map(dict.values, rows):
        table.add_row(name, f"{params / 1e6:.2f} M", f"{gflops:.1f}", f"{imgsz} px")
    print_result(rows, table)


def kfold(
    folds: Annotated[int, typer.Option(min=2, max=20, help="The number of folds of train.")] = 5,
    as_json: Json = False,
) -> None:
    """Cross-validate the models in params.yaml, on folds that keep each image group whole."""
    workspace = invocation.find_workspace()
    _ = workspace.params  # report an invalid params.yaml before importing torch
    from firemlops.stages.cross_validation import cross_validate

    result = cross_validate(workspace, folds, log_message)
    columns = {f"Fold {number}": fold for number, fold in enumerate(result["folds"], start=1)}
    columns |= {"Mean": result["mean"], "Spread": result["spread"]}
    table = Table("", *(METRIC_TITLES[key] for key in SUMMARY_METRICS), box=None, pad_edge=False)
    for title, scores in columns.items():
        table.add_row(title, *(format_metric_value(scores[key]) for key in SUMMARY_METRICS))
    print_result(result, table)
