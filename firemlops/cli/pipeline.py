"""The commands that run the loop or show its status."""

import os
import shlex
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from firemlops.cli.options import Classes, Json, Renames, invocation, parse_scan_options
from firemlops.cli.output import (
    build_metric_table,
    format_bullets,
    format_outcome_lines,
    format_split_counts,
    log_message,
    print_result,
)
from firemlops.errors import UserError

if TYPE_CHECKING:
    from firemlops.orchestration.summary import RunResult
    from firemlops.workspace import Workspace

Verbose = Annotated[bool, typer.Option("--verbose", help="Show the night's log as it is written.")]


def demo(
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A YOLO dataset, instead of synthetic images."),
    ] = None,
    directory: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="Where to make the workspace.")
    ] = None,
    classes: Classes = None,
    renames: Renames = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Run two nights, with a review between them, in a workspace of its own."""
    from firemlops.demo.scenario import choose_demo_directory, run_demo

    directory = directory or choose_demo_directory(invocation.directory)
    options = parse_scan_options(classes, renames)
    result = run_demo(
        directory, data, options, log_message, lambda each: _run_flow(each, verbose)[0]
    )
    nights = {f"Night {number}": night for number, night in enumerate(result["nights"], start=1)}
    table = build_metric_table({title: night["metrics"] for title, night in nights.items()})
    table.add_row("Train images", *(str(night["train_images"]) for night in nights.values()))
    table.add_row("Decision", *(night["decision"] for night in nights.values()))
    source = "synthetic scenes, which say nothing about real fires" if data is None else str(data)
    print_result(
        result,
        f"\nTest scores on {source}:\n",
        table,
        "",
        *(f"{title}: {'; '.join(n['reasons'] + n['warnings'])}" for title, n in nights.items()),
        "\nWhat to open next:",
        *(["  source .venv/bin/activate"] if _is_virtual_environment_inactive() else []),
        *(f"  {night['report']}" for night in result["nights"][-1:] if night["report"]),
        f"  cd {shlex.quote(str(directory))}",
        "  firemlops review            # the errors that still wait, in FiftyOne",
        "  firemlops detect data/sources/new-frames",
        f"  dvc metrics diff {result['nights'][0]['commit'][:7]}    # night 1 against night 2",
        "  dvc plots show --open",
        "  firemlops up                # schedules the nights, with MLflow, Prefect and FiftyOne",
    )


def _is_virtual_environment_inactive() -> bool:
    return Path(".venv/bin/firemlops").exists() and "VIRTUAL_ENV" not in os.environ


def nightly(verbose: Verbose = False, as_json: Json = False) -> None:
    """Run the loop once: pull, train, push, register, gate, promote, queue errors."""
    from firemlops.services.status import get_workspace_status

    result, log_path = _run_flow(workspace := invocation.find_workspace(), verbose)
    lines = ["", *format_outcome_lines(result), f"Log: {log_path}", *result.format_remarks()]
    with suppress(UserError):  # the run has succeeded, even if the registry is now unreachable
        next_command = get_workspace_status(workspace)["next"]
        # Another run would have nothing to train on.
        lines.append(f"Next: {next_command.replace('nightly', 'import PATH')}")
    print_result(asdict(result) | {"log": str(log_path)}, *lines)


def _run_flow(workspace: Workspace, verbose: bool) -> tuple[RunResult, Path]:
    from firemlops.cli.night_display import display_run
    from firemlops.orchestration.flow_runner import run_nightly_flow

    with display_run(workspace.logs, verbose) as log_path:
        return run_nightly_flow(workspace), log_path


def status(as_json: Json = False) -> None:
    """Show the champion, the last decision, the data and what to do next."""
    from firemlops.services.status import get_workspace_status

    state = get_workspace_status(invocation.find_workspace())
    champion: Any = state["champion"]
    last: Any = state["last_decision"]
    print_result(
        state,
        "Champion: "
        + ("version {version} ({action}), {onnx}".format(**champion) if champion else "none"),
        "Last decision: "
        + ("version {version} {decision} at {time}".format(**last) if last else "none"),
        *format_bullets(last["reasons"] if last else []),
        *([f"Report: {last['report']}"] if last and last["report"] else []),
        f"Images: {format_split_counts(state['images'])}",
        f"Review queue: {state['review_queue']}",
        *format_bullets(
            [f"{kind.replace('_', ' ')}: {n}" for kind, n in state["review_kinds"].items()]
        ),
        f"Verdicts: {state['verdicts']}",
        *([f"Collected frames to import: {state['inbox']}"] if state["inbox"] else []),
        f"Next: {state['next']}",
    )


def stage(name: Literal["code", "validate", "teacher", "student", "export", "evaluate"]) -> None:
    """Run one stage of dvc.yaml. DVC calls this."""
    from firemlops.stages.runner import FINGERPRINT_STAGE, run_stage
    from firemlops.workspace.templates import require_current_templates

    require_current_templates(workspace := invocation.find_workspace(), "dvc.yaml")
    if name != FINGERPRINT_STAGE and "DVC_STAGE" not in os.environ:  # a user has called it
        run_stage(workspace, FINGERPRINT_STAGE)
    run_stage(workspace, name)
