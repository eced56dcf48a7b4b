"""Runs every check, and reports the results as text and as a Data Docs page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig

from firemlops.core.files import write_atomically
from firemlops.data.catalog.records import LABELLED_SPLITS, Record
from firemlops.data.validation import rules
from firemlops.data.validation.drift import build_drift_checks
from firemlops.data.validation.page import render_page
from firemlops.data.validation.settings import ChecksSettings
from firemlops.data.validation.table import CheckTable

_MAX_EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class CheckResult:
    """Its fields are keys of `validate --json`."""

    topic: str
    rule: str
    passed: bool
    blocking: bool  # whether a failure stops the pipeline
    failures: int
    examples: list[str]


@dataclass(frozen=True)
class ValidationReport:
    results: list[CheckResult]
    page: Path

    @property
    def passed(self) -> bool:
        return not self.get_failed_checks(blocking=True)

    def get_failed_checks(self, blocking: bool) -> list[CheckResult]:
        return [r for r in self.results if not r.passed and r.blocking == blocking]

    @property
    def headline(self) -> str:
        count = sum(result.blocking for result in self.results)
        return "The data " + (f"passed all {count} checks" if self.passed else "failed validation")

    def __str__(self) -> str:
        lines = [f"{self.headline}."]
        for kind, blocking in (("Error", True), ("Warning", False)):
            lines += [
                f"  - {kind}: {r.rule}. {r.failures} failed: {', '.join(r.examples)}"
                for r in self.get_failed_checks(blocking)
            ]
        return "\n".join([*lines, f"Data Docs: {self.page}"])


def run_checks(
    records: Sequence[Record],
    imported: Sequence[Record],
    *,
    root: Path,
    classes: Sequence[str],
    settings: ChecksSettings,
    gate_support: Mapping[str, int],
    min_gate_support: int,
    page: Path,
) -> ValidationReport:
    """`imported` includes duplicates. `gate_support` counts what gated metrics need in test."""
    labelled = [record for record in records if record.split in LABELLED_SPLITS]
    tables = [
        rules.build_schema_checks(records, root),
        rules.build_box_checks(labelled, classes),
        rules.build_duplicate_checks(imported),
        rules.build_leakage_checks(labelled),
        rules.build_count_checks(labelled, classes, settings, gate_support, min_gate_support),
        build_drift_checks(records),
    ]
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    source = context.data_sources.add_pandas("dataset")
    results, outcomes = [], []
    for table in (table for table in tables if table.rules):
        asset = source.add_dataframe_asset(table.title)
        definition = asset.add_batch_definition_whole_dataframe(table.title)
        batch = definition.get_batch({"dataframe": pd.DataFrame(table.columns)})
        suite = gx.ExpectationSuite(table.title, expectations=table.rules)
        for outcome in batch.validate(suite).results:
            results.append(result := _summarise_outcome(outcome, table))
            outcomes.append((outcome, result.topic, result.examples))
    report = ValidationReport(results, page)
    write_atomically(page, render_page(outcomes, report.headline))
    return report


def _summarise_outcome(outcome: Any, table: CheckTable) -> CheckResult:
    rows = [] if outcome.success else outcome.result.get("partial_unexpected_index_list", [])
    return CheckResult(
        topic=table.title,
        rule=outcome.expectation_config.description,
        passed=bool(outcome.success),
        blocking=outcome.expectation_config.severity != "warning",
        failures=int(outcome.result.get("unexpected_count", 0)),
        examples=[table.describe_row(row) for row in rows[:_MAX_EXAMPLE_COUNT]],
    )
