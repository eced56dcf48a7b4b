"""Pushes to a real DVC remote."""

import shutil

import pytest
from helpers import import_source, read_file_tree, run_script, write_yolo

from firemlops.errors import UserError
from firemlops.workspace import versioning

pytestmark = pytest.mark.slow


@pytest.fixture
def source(workspace, tmp_path):
    import_source(workspace, write_yolo(tmp_path / "set", {"train/a.jpg": "0 0.5 0.5 0.2 0.2"}))
    result = run_script(
        "dvc", "remote", "add", "-d", "store", tmp_path / "remote", cwd=workspace.root
    )
    assert result.returncode == 0, result.stderr
    return workspace.sources / "source"


@pytest.mark.parametrize("pattern", ["*.dir", "*[!r]"])
def test_a_push_refills_the_cache_from_the_workspace(pattern, workspace, source):
    expected, cache = read_file_tree(source), workspace.root / ".dvc" / "cache"
    for cached_file in cache.glob(f"files/md5/*/{pattern}"):
        cached_file.unlink()
    versioning.push_data(workspace)
    shutil.rmtree(cache)
    shutil.rmtree(source)
    versioning.pull_data(workspace)
    assert read_file_tree(source) == expected


@pytest.mark.parametrize("pointers", [[], ["data/sources/source.dvc"]])
def test_a_push_fails_when_data_is_missing_everywhere(pointers, workspace, source):
    pointer = source.with_suffix(".dvc").read_bytes()
    shutil.rmtree(workspace.root / ".dvc" / "cache")
    shutil.rmtree(source / "images")
    with pytest.raises(UserError, match=r"data/sources/source\.dvc is not in"):
        versioning.push_data(workspace, *pointers)
    assert source.with_suffix(".dvc").read_bytes() == pointer
