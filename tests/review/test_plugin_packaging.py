"""The FiftyOne plugin, as installed from the wheel."""

import subprocess
import sys
from zipfile import ZipFile

import pytest
from helpers import CHECKOUT, build_bare_environment

pytestmark = pytest.mark.server

LIST_OPERATORS = """
from pathlib import Path
from firemlops.review import app, sync
from firemlops.workspace import Workspace
with sync.open_queue(workspace := Workspace(Path.cwd())):
    import fiftyone.operators
    app.install_plugin(workspace.state / "plugins")
    print(app.__file__, *(operator.uri for operator in fiftyone.operators.list_operators()))
"""


def test_the_wheel_contains_the_plugin_and_hides_no_built_in_operator(workspace, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert [path.name for path in site.iterdir() if "dist-info" not in path.name] == ["firemlops"]
    assert (site / "firemlops" / "reporting" / "report.html.j2").is_file()
    assert (site / "firemlops" / "review" / "plugin" / "index.js").is_file()
    command, env = [sys.executable, "-c", LIST_OPERATORS], build_bare_environment(PYTHONPATH=site)
    file, *uris = subprocess.check_output(command, cwd=workspace.root, env=env, text=True).split()
    assert file.startswith(str(site))
    assert set(uris) >= {
        "@firemlops/review/give_verdict",
        "@firemlops/review/firemlops_verdicts",
        "@voxel51/operators/delete_selected_labels",
    }
