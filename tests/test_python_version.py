import platform
import subprocess
import sys
import tomllib

from helpers import CHECKOUT, build_bare_environment

VERSION = (CHECKOUT / ".python-version").read_text().strip()


def test_the_package_and_the_environment_have_the_declared_python():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f"=={VERSION}.*"
    assert platform.python_version().startswith(f"{VERSION}.")


def test_time_zones_need_no_system_database():
    code = "from zoneinfo import ZoneInfo; ZoneInfo('Europe/Lisbon')"
    environment = build_bare_environment(PYTHONTZPATH="")
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0


def test_a_download_timeout_is_within_the_range_of_epoll():
    code = (
        "import firemlops, select, socket; from huggingface_hub import constants\n"
        "ends = socket.socketpair(); poller = select.epoll(); poller.register(ends[0])\n"
        "poller.poll(constants.HF_HUB_ETAG_TIMEOUT)"
    )
    environment = build_bare_environment(HF_HUB_ETAG_TIMEOUT=str(2**31))
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0
