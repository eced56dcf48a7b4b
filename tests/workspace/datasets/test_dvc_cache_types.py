import shutil

import pytest
from helpers import import_source, run_script

from firemlops.core.files import compute_file_sha256
from firemlops.workspace.datasets.catalog import load_catalog
from firemlops.workspace.scaffold import change_params

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("cache_type", ["copy", "hardlink", "symlink"])
def test_relabelling_and_repro_do_not_modify_the_dvc_cache(cache_type, workspace, scenes, tmp_path):
    def hash_cache_files():
        files = (workspace.root / ".dvc" / "cache").rglob("*")
        return {file: compute_file_sha256(file) for file in files if file.is_file()}

    assert run_script("dvc", "config", "cache.type", cache_type, cwd=workspace.root).returncode == 0
    directory = shutil.copytree(scenes, tmp_path / "set")
    import_source(workspace, directory)
    stored = workspace.root / load_catalog(workspace)[0].path
    assert (stored.is_symlink() or stored.stat().st_nlink > 1) == (cache_type != "copy")
    overrides = {"train": {"imgsz": 64}, "teacher": {"epochs": 1}, "student": {"epochs": 1}}
    change_params(workspace, overrides)
    # Training is the same for every cache type, and the nightly tests cover `copy`.
    targets = ["validate"] if cache_type == "copy" else []
    assert run_script("dvc", "repro", *targets, cwd=workspace.root).returncode == 0
    before = hash_cache_files()

    next((directory / "labels" / "test").iterdir()).write_text("0 0.5 0.5 0.5 0.5")
    assert import_source(workspace, directory).relabelled == 1
    assert run_script("dvc", "repro", *targets, cwd=workspace.root).returncode == 0
    assert hash_cache_files().items() >= before.items()
