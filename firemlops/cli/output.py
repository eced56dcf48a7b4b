"""Results go to standard output, as text or JSON. Everything else goes to standard error."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from firemlops.cli.options import invocation
from firemlops.evaluation import formatting
from firemlops.evaluation.formatting import METRIC_TITLES, SLICE_METRICS, SUMMARY_METRICS


def _create_console(stderr: bool = False) -> Console:
    # No markup: file and class names are the user's text.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def escape_control_characters(text: str) -> str:
    """Escape them, so that a file name cannot send commands to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def log_message(message: str) -> None:
    _create_console(stderr=True).print(escape_control_characters(message), style="bold")


def print_result_line(line: str) -> None:
    """Print one line of a streamed result, without overwriting a progress bar."""
    from tqdm import tqdm

    tqdm.write(escape_control_characters(line))
    sys.stdout.flush()


def print_result(document: Any, *renderables: str | Table) -> None:
    if invocation.json_stream:
        print(json.dumps(document, allow_nan=False), file=invocation.json_stream, flush=True)
        return
    console = _create_console()
    for item in renderables:
        console.print(escape_control_characters(item) if isinstance(item, str) else item)


def print_error(message: str) -> None:
    log_message(f"Error: {message}")
    print_result({"error": message})


def build_metric_table(
    columns: Mapping[str, Mapping[str, Any]], names: Sequence[str] = (*SUMMARY_METRICS, "fps")
) -> Table:
    table = Table("", *columns, box=None, pad_edge=False)
    for name in names:
        cells = (formatting.format_with_interval(metrics, name) for metrics in columns.values())
        table.add_row(METRIC_TITLES[name], *cells)
    return table


def build_slice_table(slices: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> Table:
    name_column = Column("Slice", overflow="fold", min_width=len("light: monochrome"))
    table = Table(
        name_column, "Boxes", "Negatives", box=None, pad_edge=False, collapse_padding=True
    )
    for key in SLICE_METRICS:
        table.add_column(METRIC_TITLES[key].replace(" ", "\n").replace("-", "-\n"))
    for kind, metrics_by_name in slices.items():
        for name, metrics in metrics_by_name.items():
            counts = (str(metrics["counts"].get(key, "")) for key in ("boxes", "negatives"))
            values = map(metrics.get, SLICE_METRICS)
            cells = ("" if v is None else formatting.format_metric_value(v) for v in values)
            table.add_row(escape_control_characters(f"{kind}: {name}"), *counts, *cells)
    return table


def format_bullets(lines: Sequence[str]) -> list[str]:
    return [f"  - {line}" for line in lines]


def format_outcome_lines(outcome: Any) -> list[str]:
    report = [f"Report: {outcome.report}"] if outcome.report else []
    title = f"{outcome.decision}: version {outcome.version}"
    return [title, *format_bullets(outcome.reasons), *report]


def format_split_counts(counts: Mapping[str, int]) -> str:
    order = ("train", "val", "test", "pool", "held")
    return ", ".join(f"{counts[split]} {split}" for split in order if split in counts) or "none"
