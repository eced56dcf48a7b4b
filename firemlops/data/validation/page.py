"""Renders Great Expectations' Data Docs page, in a template with no external resource.

This module is the only user of that library's private interface: a view's `_template`.
"""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from great_expectations.core import ExpectationSuiteValidationResult
from great_expectations.render.renderer import ValidationResultsPageRenderer
from great_expectations.render.view import DefaultJinjaPageView


class _OfflinePageView(DefaultJinjaPageView):
    _template = "data_docs.j2"


def render_page(outcomes: Sequence[tuple[Any, str, list[str]]], headline: str) -> str:
    """`outcomes` holds each rule's validation result, topic and examples. It edits the results."""
    for outcome, topic, examples in outcomes:
        outcome.expectation_config.kwargs["column"] = topic  # the page has a section per column
        # Show file names in place of values. The library's templates do not escape them.
        outcome.result["partial_unexpected_list"] = list(map(escape, examples))
        for key in ("partial_unexpected_counts", "partial_unexpected_index_list"):
            outcome.result.pop(key, None)
    results = [outcome for outcome, _, _ in outcomes]
    suite = ExpectationSuiteValidationResult(
        success=all(outcome.success for outcome in results),
        results=results,
        suite_name="data",
        meta={"run_id": "validate", "expectation_suite_name": "data", "batch_kwargs": {}},
    )
    view = _OfflinePageView(custom_views_directory=str(Path(__file__).parent))
    return str(view.render(ValidationResultsPageRenderer().render(suite), headline=headline))
