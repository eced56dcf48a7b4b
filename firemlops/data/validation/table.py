"""A table of values with the expectations on its columns, and the expectations' constructors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from great_expectations import expectations as gxe

from firemlops.data.catalog.records import Record


@dataclass(frozen=True)
class CheckTable:
    title: str
    columns: dict[str, Sequence[Any]]  # an expectation skips None and NaN
    describe_row: Callable[[int], str]
    rules: list[Any]  # Great Expectations' expectations


def expect_range(
    column: str, rule: str, low: float | None = None, high: float | None = None, **options: Any
) -> Any:
    return gxe.ExpectColumnValuesToBeBetween(
        column=column, min_value=low, max_value=high, description=rule, **options
    )


def expect_values(column: str, rule: str, values: Sequence[Any] = (True,), **options: Any) -> Any:
    return gxe.ExpectColumnValuesToBeInSet(
        column=column, value_set=list(values), description=rule, **options
    )


def describe_record(record: Record) -> str:
    return f"{record.name} ({record.path})"
