"""Prefect's schedule, database and server address."""

import asyncio
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from helpers import run_script

from firemlops.workspace.scaffold import load_preset_params


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/New_York", "Australia/Sydney"])
@pytest.mark.parametrize(
    "cron", [load_preset_params("cpu").night.schedule, "30 1 * * *", "30 2 * * *"]
)
def test_a_daily_schedule_fires_once_on_the_days_that_clocks_change(zone, cron):
    from prefect.server.schemas.schedules import CronSchedule

    start = datetime(2027, 1, 1, 12, tzinfo=ZoneInfo(zone)).astimezone(UTC)
    slots = asyncio.run(CronSchedule(cron=cron, timezone=zone).get_dates(364, start))
    days = [slot.astimezone(ZoneInfo(zone)).timetuple().tm_yday for slot in slots]
    assert days == list(range(2, 366))


PRINT_PREFECT_DATABASE = """
import pathlib, sys
from firemlops.orchestration.prefect_settings import configure_prefect
from firemlops.workspace import Workspace
configure_prefect(Workspace(pathlib.Path(sys.argv[1])))
from prefect.settings import get_current_settings
from sqlalchemy import make_url
print(make_url(get_current_settings().server.database.connection_url.get_secret_value()).database)
"""


@pytest.mark.slow
def test_the_prefect_database_stays_inside_a_workspace_named_like_a_url(tmp_path):
    (root := tmp_path / "Fire%20Project?a").mkdir()
    result = run_script("python", "-c", PRINT_PREFECT_DATABASE, root)
    assert result.stdout.strip() == str(root / ".firemlops" / "prefect" / "prefect.db")


@pytest.mark.slow
def test_a_worker_needs_a_server():
    result = run_script("firemlops", "worker", "remote.git")
    assert result.returncode == 1 and "PREFECT_API_URL" in result.stderr
