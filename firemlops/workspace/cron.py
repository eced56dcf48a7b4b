"""Validates cron lines with Prefect's own parser, without the cost of importing Prefect.

This is the only module that uses that private parser.
"""

import re
from datetime import datetime
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

_DAILY_LINE = re.compile(r"[0-5]?[0-9] ([01]?[0-9]|2[0-3]) \* \* \*")


def validate_cron_line(line: str) -> None:
    """Raise ValueError unless Prefect accepts `line`, and `line` matches some date."""
    if _DAILY_LINE.fullmatch(line):  # every command loads params.yaml, and most need no parser
        return
    if len(fields := line.lower().split()) != 5:
        raise ValueError("write five cron fields, such as '0 2 * * *'")
    if "r" in fields:
        raise ValueError("not a cron line that Prefect accepts: it has the random field R")
    try:
        _load_croniter()(line, datetime.now()).get_next()
    except ValueError as error:
        raise ValueError(f"not a cron line that Prefect accepts: {error}") from None


@cache
def _load_croniter() -> Any:
    package = find_spec("prefect")
    assert package and package.origin
    file = Path(package.origin).parent / "_vendor" / "croniter" / "croniter.py"
    spec = spec_from_file_location("prefect_croniter", file)
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module.croniter
